"""Reads the log of a killed run with TensorBoard's own reader.

`./dev test --full` runs it. Its argument is the write_log program.
"""

import signal
import subprocess
import sys
import tempfile

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator as ServedEvents


def main(program: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        assert subprocess.run([program, folder]).returncode == -signal.SIGKILL
        log = EventAccumulator(folder, {"histograms": 0}).Reload()
        served = [each.step for each in ServedEvents(folder).Reload().Tensors("loss/größe")]
    assert served == list(range(8)), served
    scalars = [(each.step, each.value) for each in log.Scalars("loss/größe")]
    assert scalars == [*((step, 0.5 * step) for step in range(7)), (7, -1)], scalars
    (event,) = log.Histograms("weights")
    bins = event.histogram_value
    assert (event.step, bins.min, bins.max, bins.num, bins.sum) == (8, 0, 299, 300, 44850), bins
    assert bins.bucket == [10] * 30 and bins.bucket_limit[-1] == 299, bins
    (event,) = log.Tensors("notes/text_summary")
    assert event.step == 9 and event.tensor_proto.string_val == ['<b>α</b>\n"β"'.encode()], event
    assert log.SummaryMetadata("notes/text_summary").plugin_data.plugin_name == "text"
    print("TensorBoard read the log")


if __name__ == "__main__":
    main(sys.argv[1])
