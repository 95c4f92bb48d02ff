use super::Number;

fn sum(terms: &[(f64, i64)]) -> f64 {
    let mut total = Number::default();
    for &(term, weight) in terms {
        total.add(&Number::of_float(term), weight);
        let mut bytes = Vec::new();
        total.write(&mut bytes);
        total = Number::read(&bytes).unwrap();
    }
    total.to_float()
}

#[test]
fn a_term_leaves_no_trace() {
    for other in [1e300, -1e20, f64::MAX, 5e-324, 0.3, f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        for kept in [0.1, -7.0, 0.0, 5e-324, f64::MIN_POSITIVE, f64::MIN] {
            assert_eq!(sum(&[(other, 3), (kept, 1), (other, -1), (other, -2)]), kept, "{other}");
        }
    }
}

/// The processor rounds the sum of two floats correctly.
#[test]
fn two_terms_add_up_as_the_processor_adds_them() {
    let mut bits = 1_u64;
    let mut next = || {
        bits = bits.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        bits
    };
    for _ in 0..20_000 {
        let one = f64::from_bits(next());
        let near = f64::from_bits(one.to_bits() ^ next() >> 6 ^ next() << 63);
        for other in [near, f64::from_bits(next())].into_iter().filter(|other| !(one + other).is_nan()) {
            assert_eq!(sum(&[(one, 1), (other, 1)]), one + other, "{one:e} + {other:e}");
        }
    }
}

#[test]
fn a_far_smaller_term_breaks_a_tie() {
    let half = f64::EPSILON / 2.0;
    assert_eq!(sum(&[(1.0, 1), (half, 1)]), 1.0);
    assert_eq!(sum(&[(1.0, 1), (half, 1), (1e-200, 1)]), 1.0 + f64::EPSILON);
    assert_eq!(sum(&[(-1.0, 1), (-half, 1), (1e-200, -1)]), -1.0 - f64::EPSILON);
    assert_eq!(sum(&[(-1.0, 1), (-half, 1), (1e-200, 1)]), -1.0);
}

#[test]
fn infinities_of_both_signs_are_not_a_number() {
    assert!(sum(&[(f64::INFINITY, 1), (f64::NEG_INFINITY, 1)]).is_nan());
    assert_eq!(sum(&[(f64::MAX, 2)]), f64::INFINITY);
}
