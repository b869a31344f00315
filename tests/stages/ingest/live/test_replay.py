import os

from stages.ingest.live.decoding import MessageFormat
from stages.ingest.live.replay import STDIN, read_file


async def test_read_file_from_stdin_does_not_close_stdin():
    before = os.fstat(0)

    assert [batch async for batch in read_file(STDIN, MessageFormat("json", 8))] == [[]]
    assert os.path.samestat(os.fstat(0), before)
