"""DuckDB connections: settings, quoting and interrupts."""

import signal
import threading

import pytest

from polspace.io import sql
from polspace.io.names import quote_identifier


def test_connection_disables_extension_downloads():
    with sql.open_connection(allow_files=True) as connection:
        settings = (
            "current_setting('autoinstall_known_extensions'), current_setting('autoload_known_extensions')"
        )
        assert connection.execute(f"SELECT {settings}").fetchone() == (False, False)


def test_column_names_are_quoted_in_queries(load_content):
    name = "a\"; 'b' --"
    text = '"a""; \'b\' --",X,x,choice\n1,2,3,a\n4,5,6,b\n'
    dataset = load_content(text, derive={"twice": f"2 * {quote_identifier(name)}", "big": "X"})
    assert dataset.columns == (name, "X", "x", "twice", "big")
    assert dataset.inputs[3:].tolist() == [[2, 8], [2, 5]]


def test_interrupted_query_raises_keyboard_interrupt(request):
    # A background job starts with SIGINT ignored.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    interrupt_timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])

    def run_long_query():
        with sql.open_connection(allow_files=False) as connection:
            interrupt_timer.start()
            connection.execute("SELECT sum(hash(range)) FROM range(10_000_000_000)").fetchall()

    with pytest.raises(KeyboardInterrupt):
        run_long_query()
