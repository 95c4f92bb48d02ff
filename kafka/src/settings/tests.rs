use tranche_common::ErrorKind;

use super::*;

#[test]
fn mistakes_name_the_property_and_never_its_value() {
    for (name, hint) in [
        ("sasl.pasword", "did you mean sasl.password?"),
        ("no.such.thing.at.all", "CONFIGURATION.md"),
        ("security.protocol", "sasl_ssl"),
        ("socket.timeout.ms", "CONFIGURATION.md"),
        ("sasl.jaas.config", "sasl.username"),
    ] {
        let error = validate_property(name, "hunter2").unwrap_err();
        let text = error.to_string();
        assert_eq!(error.kind, ErrorKind::BadJob);
        assert!(text.contains(name) && text.contains(hint) && !text.contains("hunter2"), "{text}");
    }
    assert!(!validate_property("sasl.password", "hunter2\0").unwrap_err().to_string().contains("hunter2"));
}

#[test]
fn a_mistake_is_shown_at_its_line_in_any_kafka_table() {
    const JOB: &str = "[kafka]\n#\n[source.t.kafka]\n#\n[sink.kafka]\n#\n[dead_letter.kafka]\n#\n";
    for property in ["\"odd.name\"", "odd.name", "\"linger.ms\"", "bootstrap.servers"] {
        for number in [2, 4, 6, 8] {
            let mut lines: Vec<_> = JOB.lines().map(str::to_owned).collect();
            lines[number - 1] = format!("{property} = \"me:hunter2\"");
            let text = validate_job(&JobSpec::from_text(lines.join("\n"), ".".as_ref())).unwrap_err().to_string();
            assert!(text.contains(&format!("{number} | {property} = ")) && !text.contains("hunter2"), "{text}");
        }
    }
}

#[test]
fn every_suggested_name_exists() {
    for name in USUAL {
        let outcome = validate_property(name, "1000");
        assert!(!outcome.is_err_and(|error| error.message.contains("unknown")), "{name}");
    }
}
