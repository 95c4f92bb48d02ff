use super::*;

#[test]
fn a_certificate_for_one_process_must_name_loopback() {
    let check = |path| {
        let tls = MutualTls { certificate: std::fs::read(path).unwrap(), key: Vec::new(), authority: Vec::new() };
        let network = Network { security: Security::new(None, Some(tls)), may_leave_loopback: false };
        network.check_certificate_names_loopback()
    };
    let certificates = tranche_testkit::Certificates::generate();
    check(&certificates.server_cert).unwrap();
    assert!(check(&certificates.ca).unwrap_err().message.contains("127.0.0.1"));
}
