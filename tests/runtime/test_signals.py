import signal

import pytest

from gantrain.runtime import signals
from tests.support import needs_posix


@needs_posix
@pytest.mark.parametrize("nohup", [False, True])
def test_a_hangup_requests_a_stop_except_under_nohup(nohup):
    inherited = signal.SIG_IGN if nohup else lambda *_: None
    before, request = signal.signal(signal.SIGHUP, inherited), signals.StopRequest()
    try:
        with signals.handled_by(request):
            signal.raise_signal(signal.SIGHUP)
        assert signal.getsignal(signal.SIGHUP) is inherited
    finally:
        signal.signal(signal.SIGHUP, before)
    assert request.signal_number == (0 if nohup else signal.SIGHUP)
