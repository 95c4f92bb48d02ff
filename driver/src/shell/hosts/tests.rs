use super::*;

#[tokio::test]
async fn a_name_shares_a_site_with_its_address_and_no_other() {
    let hosts = HostResolver::default();
    let named = hosts.locate("LOCALHOST", None).await.host_names;
    assert_eq!(named[0], "LOCALHOST");
    assert!(named.contains(&"127.0.0.1".to_owned()) && named.contains(&"localhost".to_owned()), "{named:?}");
    assert_eq!(hosts.locate("127.0.0.2", None).await.host_names, ["127.0.0.2"]);
}
