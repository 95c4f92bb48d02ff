use super::*;

#[test]
fn scram_matches_the_example_in_rfc_7677() {
    let user = Scram { is_sha_512: false, username: "user".into(), password: Secret::new("pencil") };
    let (nonce, joint) = ("rOprNGfwEbeRWgbNEkqO", "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0");
    let answer =
        |nonce, count: u32| user.answer(nonce, format!("r={joint},s=W22ZaJ0SNY7soEsUEjb6gQ==,i={count}").as_bytes());
    let (proof, expected) = answer(nonce, 4096).unwrap();
    assert_eq!(proof, format!("c=biws,r={joint},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
    assert_eq!(expected, "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
    assert_eq!([answer("another", 4096), answer(nonce, 1), answer(nonce, u32::MAX)], [None, None, None]);
}
