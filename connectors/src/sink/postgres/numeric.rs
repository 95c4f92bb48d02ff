//! PostgreSQL's binary `numeric`: digits in base 10,000, aligned on the decimal point.

use std::io::Write;

use bytes::BufMut;

const POSITIVE: u16 = 0x0000;
const NEGATIVE: u16 = 0x4000;
const NOT_A_NUMBER: u16 = 0xC000;
const INFINITY: u16 = 0xD000;
const MINUS_INFINITY: u16 = 0xF000;

/// Writes `integer / 10^scale`, where `integer` is decimal digits with an optional minus sign.
pub(super) fn write_decimal(integer: &[u8], scale: i32, out: &mut Vec<u8>) {
    let (sign, digits) = match integer {
        [b'-', digits @ ..] => (NEGATIVE, digits),
        digits => (POSITIVE, digits),
    };
    // Zeros on the right put the point between two groups, and zeros on the left fill the first group.
    let right = (-scale).rem_euclid(4) as usize;
    let groups = (digits.len() + right).div_ceil(4);
    let left = groups * 4 - digits.len() - right;
    let groups_after_point = (scale + right as i32) / 4;

    out.put_u16(groups as u16);
    out.put_i16((groups as i32 - 1 - groups_after_point) as i16);
    out.put_u16(sign);
    out.put_u16(scale.max(0) as u16);
    let digit = |place: usize| digits.get(place.wrapping_sub(left)).map_or(0, |digit| u16::from(digit - b'0'));
    for group in 0..groups {
        out.put_u16((group * 4..group * 4 + 4).fold(0, |sum, place| sum * 10 + digit(place)));
    }
}

/// Writes the shortest decimal that reads back as `value`.
pub(super) fn write_float(value: f64, out: &mut Vec<u8>) {
    if !value.is_finite() {
        let infinity = if value > 0.0 { INFINITY } else { MINUS_INFINITY };
        out.put_u32(0);
        out.put_u16(if value.is_nan() { NOT_A_NUMBER } else { infinity });
        out.put_u16(0);
        return;
    }
    // Printed with no exponent, the longest double has 327 characters.
    let mut text = [0; 336];
    let mut rest = &mut text[..];
    write!(rest, "{value}").expect("every double fits");
    let length = 336 - rest.len();
    match text[..length].iter().position(|&byte| byte == b'.') {
        Some(point) => {
            text.copy_within(point + 1..length, point);
            write_decimal(&text[..length - 1], (length - 1 - point) as i32, out);
        }
        None => write_decimal(&text[..length], 0, out),
    }
}
