from kvstore_server.meta.directory.ghosts import Ghosts
from kvstore_server.meta.events import Reason
from tests.server.meta.model import chain


def test_every_reason_reads_back_with_its_time_after_years():
    ghosts, years_s = Ghosts(0), 3 * 365 * 86400
    pages = dict(zip(chain("page", len(Reason)), Reason))
    for page, reason in pages.items():
        ghosts.add(page, 1, reason, years_s)
    ghosts.add(b"".join(chain("more", 2000)), 1, Reason.EVICTED, years_s)
    assert [ghosts.find(page, 1) for page in pages] == [(reason, years_s) for reason in Reason]
