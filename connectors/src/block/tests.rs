use super::*;

#[test]
fn the_portable_path_agrees_for_every_byte_in_every_place() {
    for (byte, place) in (0..=u8::MAX).flat_map(|byte| (0..WIDTH).map(move |place| (byte, place))) {
        let plain = *b"abc123\"\\ \n\x80z9/:0";
        let mut bytes = plain;
        bytes[place] = byte;
        let (native, portable) = (Block::new(bytes), portable::Block::new(bytes));
        assert_eq!(native.non_ascii(), portable.non_ascii());
        assert_eq!(native.non_digits(), portable.non_digits());
        assert_eq!(native.json_specials_and_non_ascii(), portable.json_specials_and_non_ascii());
        assert_eq!(native.equals(Block::new(plain)), portable.equals(portable::Block::new(plain)));
    }
}

#[test]
fn loads_read_zeros_past_the_end() {
    let bytes: Vec<u8> = (1..=40).collect();
    for (length, at) in (0..40).flat_map(|length| (0..44).map(move |at| (length, at))) {
        let input = &bytes[..length];
        let expected: [u8; WIDTH] = std::array::from_fn(|index| input.get(at + index).copied().unwrap_or(0));
        assert_eq!(wide_at(input, at).to_le_bytes(), expected);
        assert_eq!(word_at(input, at).to_le_bytes(), expected[..8]);
        assert_eq!(Block::at(input, at).equals(Block::new(expected)), 0xFFFF);
    }
}

#[test]
fn each_set_of_lanes_marks_every_byte_in_every_place() {
    fn check(lanes: impl Lanes) {
        let plain: [u8; 2 * LANES] = std::array::from_fn(|index| b"abc123\"\\ \n\x80z9/:"[index % 15]);
        let is_special = |byte: u8| byte == b'"' || byte == b'\\' || byte < 0x20;
        for (byte, place) in (0..=u8::MAX).flat_map(|byte| (0..2 * LANES).map(move |place| (byte, place))) {
            let mut bytes = plain;
            bytes[place] = byte;
            let mask = |test: &dyn Fn(usize) -> bool| (0..64).map(|index| u64::from(test(index)) << index).sum::<u64>();
            let specials = mask(&|index| is_special(bytes[index]));
            let non_ascii = mask(&|index| !bytes[index].is_ascii());
            assert_eq!(lanes.double_json_specials(&bytes), specials);
            assert_eq!(lanes.double_json_specials_and_non_ascii(&bytes), specials | non_ascii);
            let equal = lanes.equals(bytes.first_chunk().unwrap(), plain.first_chunk().unwrap());
            assert_eq!(equal, mask(&|index| bytes[index] == plain[index]) as u32);
        }
    }
    check(Baseline);
    #[cfg(target_arch = "x86_64")]
    Avx2::detect().into_iter().for_each(check);
}
