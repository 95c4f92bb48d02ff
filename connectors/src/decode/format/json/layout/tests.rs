use arrow::array::ArrayRef;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tranche_common::job::EpochUnit;

use super::*;
use crate::schema::parse_schema;

const COLUMNS: &str = r#"n BIGINT, small SMALLINT, s TEXT, f DOUBLE, t TIMESTAMP, b BOOLEAN, raw TEXT, list ARRAY<BIGINT>,
    m MAP<TEXT, BIGINT>, o STRUCT<n BIGINT NOT NULL, o STRUCT<s TEXT>>, "a name that is longer than all the lanes" TEXT"#;
const ALPHABET: &[u8] = b"{}[]\",:\\ \n\0\x1f\x7f0019-+.eEunt\x80\xBF\xC3\xED\xF0\xFF";

/// Records side by side, as in a chunk.
#[derive(Default)]
struct Records {
    input: Vec<u8>,
    ranges: Vec<Range<usize>>,
}

impl Records {
    fn of<R: AsRef<[u8]>>(records: impl IntoIterator<Item = R>) -> Self {
        let mut all = Self::default();
        for record in records {
            let start = all.input.len();
            all.input.extend(record.as_ref());
            all.ranges.push(start..all.input.len());
        }
        all
    }
}

struct Reading {
    rows: Column,
    reader: JsonReader,
    layouts: Layouts,
    /// How many records were read in runs.
    in_runs: usize,
}

impl Reading {
    fn new(columns: &str) -> Self {
        let rows = Column::of_rows(parse_schema(columns).unwrap().fields().clone(), EpochUnit::Millis);
        Self { reader: JsonReader::new(&rows), layouts: Layouts::new(&rows), rows, in_runs: 0 }
    }

    /// The rows and the bad records. With no `lanes`, each record is read alone.
    fn read(&mut self, lanes: Option<impl Lanes>, Records { input, ranges }: &Records) -> (ArrayRef, Vec<usize>) {
        let Self { rows, reader, layouts, in_runs } = self;
        let has_runs = lanes.is_some_and(|lanes| layouts.survey_with(lanes, input, ranges.iter().cloned(), rows));
        let (mut place, mut bad) = (0, Vec::new());
        while place < ranges.len() {
            // SAFETY: the survey of `input` has just given true.
            let count = if has_runs { unsafe { layouts.read(input, place..ranges.len(), reader, rows) } } else { 0 };
            let before = rows.len();
            if count == 0 && reader.read(&input[ranges[place].clone()], rows).is_err() {
                rows.truncate(before);
                bad.push(place);
            }
            (place, *in_runs) = (place + count.max(1), *in_runs + count);
        }
        let array = rows.finish().unwrap();
        array.to_data().validate_full().unwrap();
        (array, bad)
    }
}

/// Reads the groups alone and with each set of lanes. Gives the share of the good records that were read in runs.
fn compare(columns: &str, groups: &[Records]) -> f64 {
    fn with(lanes: impl Lanes, columns: &str, groups: &[Records]) -> f64 {
        let (mut alone, mut together, mut good) = (Reading::new(columns), Reading::new(columns), 0);
        for group in groups {
            // Damage must meet the layouts, however common it is.
            together.layouts.poor_groups = 0;
            let ((expected, expected_bad), (found, bad)) =
                (alone.read(None::<Baseline>, group), together.read(Some(lanes), group));
            let missed = expected_bad.iter().find(|place| !bad.contains(place));
            assert_eq!(missed.map(|&place| group.input[group.ranges[place].clone()].escape_ascii().to_string()), None);
            assert_eq!(found.to_data(), expected.to_data());
            good += found.len();
        }
        together.in_runs as f64 / good as f64
    }
    let share = with(Baseline, columns, groups);
    #[cfg(target_arch = "x86_64")]
    if let Some(lanes) = crate::block::Avx2::detect() {
        assert_eq!(with(lanes, columns, groups), share);
    }
    share
}

/// Makes values up to a `variety`, so that every sort of step is the widest in some round.
struct Writer {
    dice: ChaCha8Rng,
    variety: usize,
}

impl Writer {
    fn number(&mut self) -> String {
        let whole = self.dice.random_range(0..10u64.pow(16)) / 10u64.pow(self.dice.random_range(0..17));
        match self.dice.random_range(0..=2 * self.variety) {
            1 => format!("-{whole}"),
            2 => format!("{whole}00"),
            3 => format!("{}e2", whole % 100),
            _ => whole.to_string(),
        }
    }

    fn string(&mut self) -> String {
        let pieces = ["a", " ", "7", "\\\"", "\\\\", "\\n", "é", "😀", "\\u00e9", "\\uD83D\\uDE00"];
        let (pieces, most) = [(&pieces[..3], 32), (&pieces[..3], 140), (&pieces[..], 60)][self.variety];
        let length = self.dice.random_range(0..most);
        format!("\"{}\"", String::from_iter((0..length).map(|_| *pieces.choose(&mut self.dice).unwrap())))
    }

    fn list(&mut self, item: impl Fn(&mut Self) -> String) -> String {
        Vec::from_iter((0..self.dice.random_range(0..4)).map(|_| item(self))).join(",")
    }

    fn member(&mut self, name: &str) -> String {
        let value = match name {
            _ if self.dice.random_bool(0.05) => "null".to_owned(),
            "n" => self.number(),
            "small" => self.dice.random_range(0..33_500).to_string(),
            "f" if self.dice.random_bool(0.2) => self.number(),
            "f" => format!("{:.*}", self.dice.random_range(1..12), self.dice.random_range(0.0..1e6)),
            "t" => ["1704067200123", "\"2024-03-01T12:00:00Z\""].choose(&mut self.dice).unwrap().to_string(),
            "b" => self.dice.random::<bool>().to_string(),
            "list" => format!("[{}]", self.list(Self::number)),
            "m" => format!("{{{}}}", self.list(|writer| format!("{}:1", writer.string()))),
            "o" => format!("{{{},\"o\":{{{}}}}}", self.member("n"), self.member("s")),
            "raw" | "unread" => format!("[{}]", self.list(|writer| format!("{{{}}}", writer.member("list")))),
            "deep" => format!("{}{}{}", "[".repeat(10), self.string(), "]".repeat(10)),
            _ => self.string(),
        };
        format!("\"{name}\":{value}")
    }
}

#[test]
fn random_and_damaged_records_are_read_as_they_are_alone() {
    let long = "a name that is longer than all the lanes";
    let names = ["n", "small", "s", "f", "t", "b", "raw", "list", "m", "o", "unread", "deep", "other", long];
    for seed in 0..std::env::var("TRANCHE_TEST_SEEDS").map_or(9, |seeds| seeds.parse().unwrap()) {
        let mut writer = Writer { dice: ChaCha8Rng::seed_from_u64(seed), variety: seed as usize % 3 };
        let orders = [", ", ","].map(|comma| {
            let mut order = Vec::from_iter(names.into_iter().filter(|_| writer.dice.random_bool(0.7)));
            order.shuffle(&mut writer.dice);
            (order, comma)
        });
        let mut record = |is_damaged: bool| {
            let (order, comma) = orders.choose(&mut writer.dice).unwrap();
            let members = Vec::from_iter(order.iter().map(|name| writer.member(name)));
            let mut record = format!("{{{}}}", members.join(comma)).into_bytes();
            let (at, byte) = (writer.dice.random_range(0..record.len()), *ALPHABET.choose(&mut writer.dice).unwrap());
            match writer.dice.random_range(0..8) {
                0 if is_damaged => record[at] = byte,
                1 if is_damaged => record.insert(at, byte),
                2 if is_damaged => drop(record.remove(at)),
                _ => {}
            }
            record
        };
        let groups = Vec::from_iter((0..12).map(|group| Records::of((0..200).map(|_| record(group > 5)))));
        let share = compare(COLUMNS, &groups);
        assert!(share > 0.6, "seed {seed}: {share}");
    }
}

/// Has the layouts learn from `usual` records before each group of `others`.
fn among(usual: &[&str], others: &[Vec<u8>]) -> Vec<Records> {
    let usual = || usual.iter().cycle().take(LEAST_RECORDS).map(|record| record.as_bytes());
    let groups = others.chunks(500).map(|others| Records::of(others.iter().map(Vec::as_slice).chain(usual())));
    std::iter::once(Records::of(usual())).chain(groups).collect()
}

#[test]
fn any_byte_in_any_place_is_judged_as_it_is_alone() {
    let usual = r#"{"n":10,"f":0.25,"s":"é\n\u00e9","b":true,"x":"ab","y":[1,{"z":null}],"o":{"n":1}}"#;
    let mut others = Vec::new();
    for (at, &byte) in (0..usual.len()).flat_map(|at| ALPHABET.iter().map(move |byte| (at, byte))) {
        let (before, after) = usual.as_bytes().split_at(at);
        others.extend([[before, &[byte], after].concat(), [before, &[byte], &after[1..]].concat()]);
    }
    // Each group has fresh layouts, so that earlier damage has not widened their steps.
    for others in others.chunks(500) {
        assert!(compare(COLUMNS, &among(&[usual], others)) > 0.1);
    }
}

#[test]
fn a_record_is_not_completed_by_its_neighbour() {
    let usual = r#"{"n":1234,"s":"déjà \"vu\"","m":{"a":1},"list":[1,2],"b":false}"#;
    let halves = (0..usual.len()).flat_map(|at| <[_; 2]>::from(usual.as_bytes().split_at(at)).map(<[u8]>::to_vec));
    assert!(compare(COLUMNS, &among(&[usual], &Vec::from_iter(halves))) > 0.2);
}

#[test]
fn half_a_character_is_not_completed_by_the_next_string() {
    let halves = [b"{\"s\":\"\xC3\"}".to_vec(), b"{\"s\":\"\xA9\"}".to_vec()];
    assert!(compare(COLUMNS, &among(&[r#"{"s":"é"}"#], &halves)) > 0.2);
}

#[test]
fn escapes_and_quotes_are_found_at_every_distance() {
    for ending in ["", "\\\"", "\\\\", "\\\\\\\"", "\\u0041", "\\u00", "\\", "é", "\t", "\\uD83D"] {
        let others = (0..200).map(|length| format!(r#"{{"s":"{}{ending}","n":1}}"#, "a".repeat(length)).into_bytes());
        let others = Vec::from_iter(others);
        for usual in ["a".to_owned(), "a".repeat(40), "\\n".to_owned()] {
            assert!(compare(COLUMNS, &among(&[&format!(r#"{{"s":"{usual}","n":1}}"#)], &others)) > 0.05);
        }
    }
}

#[test]
fn a_repeated_name_takes_no_mix_of_its_values() {
    let usual = [r#"{"n":1,"o":{"n":2,"o":{"s":"a"}}}"#, r#"{"o":{"n":3},"n":4}"#];
    let repeats = [r#"{"n":1,"o":{"n":2,"o":{"s":"a"}},"o":{"n":3}}"#, r#"{"n":"x","\u006e":4}"#];
    let others = Vec::from_iter(repeats.iter().cycle().take(1500).map(|record| record.as_bytes().to_vec()));
    assert!(compare(COLUMNS, &among(&usual, &others)) > 0.02);
}

#[test]
fn layouts_that_never_repeat_are_given_up_and_later_tried_again() {
    let mut reading = Reading::new("n BIGINT");
    for group in 0..MAX_POOR_GROUPS {
        reading.read(Some(Baseline), &Records::of((0..64).map(|key| format!(r#"{{"{group} {key}":0,"n":1}}"#))));
    }
    let usual = Records::of([r#"{"n":1234567890}"#; 64]);
    for _ in 0..=RESTING_GROUPS {
        reading.read(Some(Baseline), &usual);
    }
    assert_eq!(reading.in_runs, 0);
    reading.read(Some(Baseline), &usual);
    assert!(reading.in_runs > 50);
}
