//! Sizes a batch to fit a target time, from the model `time = fixed + records * cost`.
//!
//! The two parts are learned apart. A fixed cost above the target, such as a slow journal, would otherwise shrink
//! batches without end and make them no faster.
//!
//! The cost of a file in each of many folders is fixed too, but no line through small batches shows that: it follows the
//! records until every folder has one. So it is measured instead.

use std::time::Duration;

/// Small enough for records of a megabyte.
const FIRST_BUDGET: u64 = 500;
const LEAST_BUDGET: u64 = 16;
/// Three steps take the first budget to two million.
const MOST_GROWTH: u64 = 16;
const SHORTEST_TARGET: Duration = Duration::from_secs(1);
/// Leaves room within a Kafka transaction's default time-out of a minute.
const LONGEST_TARGET: Duration = Duration::from_secs(20);
/// A lane stops the job at 20,000 folders, and each further record may bring one.
const MOST_FILES_OF_A_LANE: u64 = 19_000;

/// The measurements of a batch that wrote many small files.
#[derive(Clone, Copy, Debug)]
pub struct SmallFiles {
    /// The part of its time that did not go on files or other fixed costs.
    pub for_records: Duration,
    pub most_files_of_a_lane: u64,
}

#[derive(Clone, Copy, Debug)]
struct Sample {
    records: u64,
    micros: u64,
}

#[derive(Clone, Debug)]
pub struct Adaptive {
    target_micros: u64,
    budget: u64,
    fixed_micros: u64,
    /// The sample from which `fixed_micros` was last worked out.
    anchor: Option<Sample>,
    knows_fixed_cost: bool,
}

impl Adaptive {
    pub fn new(interval: Duration) -> Self {
        let target = interval.clamp(SHORTEST_TARGET, LONGEST_TARGET) * 9 / 10;
        Self {
            target_micros: target.as_micros() as u64,
            budget: FIRST_BUDGET,
            fixed_micros: 0,
            anchor: None,
            knows_fixed_cost: false,
        }
    }

    pub fn budget(&self) -> u64 {
        self.budget
    }

    pub fn observe(&mut self, records: u64, took: Duration) {
        if records == 0 {
            return;
        }
        let sample = Sample { records, micros: (took.as_micros() as u64).max(1) };
        self.learn_fixed_cost(sample);

        // However large the fixed cost, records get as much time again.
        let allowed = self.target_micros.saturating_sub(self.fixed_micros).max(self.fixed_micros);
        let spent = (sample.micros - self.fixed_micros).max(1);
        let fitting = u128::from(records) * u128::from(allowed) / u128::from(spent);
        // If the fixed cost is overestimated, the next batch still takes only about twice the target.
        let most_growth = (2 * self.target_micros / sample.micros).clamp(2, MOST_GROWTH);
        let mut fitting = fitting.min(u128::from(records.saturating_mul(most_growth))) as u64;
        // Sizes that stay close together would never tell the two costs apart.
        if !self.knows_fixed_cost && fitting > records / 2 {
            fitting = fitting.max(records.saturating_mul(2));
        }

        // A batch well under its budget says little about a full one.
        let floor = match (records < self.budget / 2, spent <= allowed) {
            (true, true) => self.budget,
            (true, false) => self.budget / 2,
            (false, _) => LEAST_BUDGET,
        };
        self.budget = fitting.max(floor).max(LEAST_BUDGET);

        // No smaller batch can show whether the cost has become a fixed one, so a larger one has to.
        if (records, self.budget) == (LEAST_BUDGET, LEAST_BUDGET) && took <= LONGEST_TARGET / 2 {
            (self.budget, self.anchor) = (2 * LEAST_BUDGET, Some(sample));
        }
    }

    /// Follows [`Self::observe`]. Records get as much time as the files took.
    pub fn allow_for_files(&mut self, records: u64, took: Duration, files: SmallFiles) {
        if records == 0 {
            return;
        }
        let allowed = took.saturating_sub(files.for_records).min(LONGEST_TARGET);
        let growth = allowed.div_duration_f64(files.for_records).min(MOST_GROWTH as f64);
        let most = records.saturating_mul(MOST_FILES_OF_A_LANE) / files.most_files_of_a_lane.max(1);
        self.budget = self.budget.max((records as f64 * growth) as u64).min(most.max(records)).max(LEAST_BUDGET);
    }

    /// Follows [`Self::observe`]. `records` took `load` thousandths of the memory that a lane has for them.
    pub fn fit_memory(&mut self, records: u64, load: u64) {
        // A small load is mostly fixed, and says little of a large batch.
        if records > 0 && load >= 1000 / MOST_GROWTH {
            self.budget = self.budget.min(records.saturating_mul(1000) / load).max(LEAST_BUDGET);
        }
    }

    /// Draws a line through two samples, if their sizes are far enough apart for noise not to decide its slope.
    fn learn_fixed_cost(&mut self, sample: Sample) {
        let anchor = *self.anchor.get_or_insert(sample);
        let (small, large) = if anchor.records < sample.records { (anchor, sample) } else { (sample, anchor) };
        if large.records / 2 >= small.records {
            let rise = u128::from(large.micros.saturating_sub(small.micros));
            let for_records = rise * u128::from(small.records) / u128::from(large.records - small.records);
            self.fixed_micros = small.micros.saturating_sub(for_records as u64);
            (self.anchor, self.knows_fixed_cost) = (Some(sample), true);
        }
        self.fixed_micros = self.fixed_micros.min(sample.micros);
    }
}
