"""The Heat example, with no lock: good updates, and those whose fault shows at once."""

import datetime

import trustme

from tests.interop.web import page


def certificate(days_left):
    now = datetime.datetime.now(datetime.timezone.utc)
    start, end = (now + datetime.timedelta(days) for days in (-9, days_left))
    issued = trustme.CA().issue_cert("www.example.org", not_before=start, not_after=end)
    return issued.private_key_and_cert_chain_pem.bytes().decode()


def test_a_bad_update_stops_at_one_server_and_none_costs_a_request(new_web):
    web = new_web()
    good = {"site": page("second"), "certificate": certificate(9)}
    web.assert_completed(web.update("good", **good), serving="second", tried=3)

    for row, bad, cause in [
        ("refused by nginx -t", {"site": "retrun 200;"}, 'unknown directive "retrun"'),
        ("gives 502", {"site": "proxy_pass http://unix:/run/app;"}, "answered 502 Bad Gateway"),
        ("an expired certificate", {"certificate": certificate(-1)}, "certificate has expired"),
    ]:
        web.assert_stopped(web.update(row, **bad), cause, serving="second")
        web.assert_completed(web.update("its revert", **good), serving="second", tried=0)

    grown = web.update("a scale-out", count=4, meanwhile=lambda: web.boot(4))
    web.assert_completed(grown, serving="second", tried=0)
