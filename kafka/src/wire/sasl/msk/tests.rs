use chrono::NaiveDateTime;
use tranche_testkit::signed_by_aws;

use super::*;

#[test]
fn a_message_is_what_the_library_of_aws_sends() {
    const SERVERLESS: &str = "boot-abc.c3.kafka-serverless.us-east-2.amazonaws.com";
    for (host, token) in [("b-1.kafka.x1.c2.kafka.eu-west-1.amazonaws.com", None), (SERVERLESS, Some("a/b+c =~*é"))] {
        let (key_id, secret_key) = ("AKIDEXAMPLE".to_owned(), "not/a+real/key".to_owned());
        let theirs = signed_by_aws(host, &key_id, &secret_key, token);
        let time = NaiveDateTime::parse_from_str(theirs["x-amz-date"].as_str().unwrap(), "%Y%m%dT%H%M%SZ").unwrap();
        let credential = AwsCredential { key_id, secret_key, token: token.map(str::to_owned) };
        let mut ours = signed(&credential, region_of(host).unwrap(), host, time.and_utc());
        ours["user-agent"] = theirs["user-agent"].clone();
        assert_eq!(ours, theirs);
    }
}
