"""The Heat example, with no lock: updates that pass their first health check."""

import time
from urllib.parse import urlsplit

from tests.interop.cloud import eventually
from tests.interop.web import REAL_PACE, page

BREAKS_AFTER = 20 if REAL_PACE else 1
WEARS_OUT = "if (-f /run/worn-out) { return 500; } " + page("frail")


def test_a_lockout_and_a_late_break_stop_at_one_server_and_cost_no_request(cloud, new_web):
    web = new_web(**({} if REAL_PACE else {"steady_for": 6}))
    rule = f"tcp dport {urlsplit(cloud.env['HEAT_URL']).port} drop"
    outcome = web.update("cuts the server off", egress=rule)
    web.assert_stopped(outcome, "cut the server off", serving="first")
    assert "drop" not in web.run(*outcome.tried, "nft", "list", "ruleset")
    web.assert_completed(web.update("its revert", egress="accept"), serving="first", tried=0)

    def wear_out():
        pages = eventually(lambda: "frail" in (now := web.pages()) and now, "the change")
        time.sleep(BREAKS_AFTER)
        web.run(web.servers[pages.index("frail")], "touch", "/run/worn-out")

    # The same update edits a template, which the rollback must restore too.
    edit = "events {}", "events { worker_connections 99; }"
    outcome = web.update("breaks later", site=WEARS_OUT, edits=[edit], meanwhile=wear_out)
    web.assert_stopped(outcome, "answered 500", serving="first")
    template = "/etc/collectagent/templates/etc/nginx/nginx.conf"
    assert edit[0] in web.run(*outcome.tried, "cat", template)

    web.assert_completed(web.update("its fix", site=page("mended")), serving="mended", tried=3)
    assert all(edit[1] in web.run(name, "cat", "/etc/nginx/nginx.conf") for name in web.servers)
