use arrow::array::{ArrayRef, Int64Array, StringArray};
use parking_lot::Mutex;
use tranche_common::{Attempt, BatchId, Epoch, LaneId, PlanDigest, StageId};

use super::*;

/// What one aborted and one committed lane print.
async fn printed(format: ConsoleFormat) -> String {
    let words: ArrayRef = Arc::new(StringArray::from(vec![Some("\x1b[2Ja"), None]));
    let rows = RecordBatch::try_from_iter([("word", words), ("n", Arc::new(Int64Array::from(vec![1, 2])))]).unwrap();
    let output = Arc::new(Mutex::new(Vec::new()));
    let capture = output.clone();
    let print = Arc::new(move |text: &[u8]| capture.lock().write_all(text));
    let console = Console { print, ..Console::new(format, &rows.schema()).unwrap() };

    let (job_id, batch) = (JobId::default(), BatchId(7));
    let attempt = LaneAttempt { epoch: Epoch(1), batch, stage: StageId(0), lane: LaneId(0), attempt: Attempt(1) };
    for commits in [false, true] {
        let mut writer = console.open(job_id, WriterId(0)).await.unwrap();
        writer.begin(attempt).await.unwrap();
        writer.write(&rows, Origin::Mixed).await.unwrap();
        if commits {
            writer.commit(&Marker { job_id, batch, digest: PlanDigest(0), report: None }).await.unwrap();
        } else {
            writer.abort().await;
        }
    }
    String::from_utf8(output.lock().clone()).unwrap()
}

#[tokio::test]
async fn json_is_a_line_a_row() {
    assert_eq!(printed(ConsoleFormat::Json).await, "{\"word\":\"\\u001b[2Ja\",\"n\":1}\n{\"word\":null,\"n\":2}\n");
}

#[tokio::test]
async fn a_table_holds_no_terminal_escapes() {
    let table = printed(ConsoleFormat::Table).await;
    assert!(table.starts_with("Batch #7") && table.contains("\u{FFFD}[2Ja") && !table.contains('\x1b'), "{table}");
    assert_eq!(table.matches("| NULL").count(), 1, "{table}");
}

#[test]
fn a_sink_with_only_a_format_is_the_console() {
    let job = crate::job::tests::with_sink("format = \"json\"").unwrap();
    assert_eq!(job.outputs[&tranche_common::OutputId::Sink], TYPE.settings(ConsoleFormat::Json));
}
