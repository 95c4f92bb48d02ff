use arrow::array::Int64Array;

use super::*;

#[test]
fn a_column_gets_the_bounds_that_its_times_get_alone() {
    for (slide, size, offset) in [(10, 10, 0), (10, 10, 3), (6, 15, 4), (1, 1, 0), (i64::MAX / 2, i64::MAX / 2, 5)] {
        let window = FixedWindow::with_offset(slide, size, offset);
        let end = |time| window.end(window.last_start(time));
        for around in [i64::MIN, -1000, 0, 1_700_000_000 * SECOND, i64::MAX] {
            let times = Vec::from_iter((-50..50).map(|step| around.saturating_add(step)));
            for &first in &times {
                let column = Int64Array::from_iter_values([first].into_iter().chain(times.iter().copied()));
                assert_eq!(window.map(&column, end), column.unary(end), "{window:?} from {first}");
                let pane = |time: i64| floor(time.saturating_sub(offset), window.pane()).saturating_add(offset);
                assert_eq!(window.panes(&column), column.unary(pane), "{window:?} from {first}");
            }
        }
    }
}
