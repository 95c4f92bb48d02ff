use tokio_postgres::config::SslMode;

use super::*;

#[test]
fn tls_parameters_are_taken_out_and_the_rest_kept() {
    let url = "postgres://u:p%40ss?@db:6432/app?sslmode=verify-full&application_name=a&sslrootcert=%2Fca.pem";
    let (config, _) = parse(&Secret::new(url)).unwrap();
    assert_eq!(config.get_password(), Some(&b"p@ss?"[..]));
    assert_eq!((config.get_ssl_mode(), config.get_application_name()), (SslMode::Require, Some("a")));
    assert_eq!(address(&config), "db:6432");
    let (config, _) = parse(&Secret::new("postgres://u@db/app?password=a@b:c")).unwrap();
    assert_eq!(config.get_password(), Some(&b"a@b:c"[..]));
}

#[test]
fn a_parameter_that_is_refused_is_named_unless_it_may_be_a_secret() {
    for (query, which) in [
        ("sslmode=disable&gssencmode=disable", "`gssencmode`"),
        ("currentSchema=app", "`currentSchema`"),
        ("connect_timeout=soon", "`connect_timeout`"),
        ("pgbouncer", "`pgbouncer`"),
        ("password=open&sesame=x", "number 2"),
        ("sesame=x@db/app", "number 1"),
    ] {
        let error = parse(&Secret::new(format!("postgres://u:p@db/app?{query}"))).map(|_| ()).unwrap_err();
        assert!(error.message.contains(which) && !error.message.contains("sesame"), "{error}");
    }
}

#[test]
fn a_malformed_url_is_never_quoted() {
    for url in ["postgres://u:a@hunter2@db/app", "mysql://u:hunter2@db", "postgres://db/app?hunter2=1", "hunter2"] {
        let error = parse(&Secret::new(url)).map(|_| ()).unwrap_err();
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}
