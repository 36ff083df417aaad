"""Who may do what: Keystone's projects, users and catalog, and the key that signs TempURLs."""

from control.api import login, request
from control.layout import PASSWORD, URLS

_V3 = f"{URLS['keystone']}/v3"
_CATALOG = [
    ("heat", "orchestration", f"{URLS['heat']}/v1/%(project_id)s"),
    ("heat-cfn", "cloudformation", f"{URLS['cfn']}/v1"),
    ("swift", "object-store", f"{URLS['swift']}/v1/AUTH_%(project_id)s"),
    ("zaqar", "messaging", URLS["zaqar"]),
]


def populate_keystone() -> None:
    token, _ = login("admin")

    def create(kind: str, **fields: str) -> str:
        return str(request("POST", f"{_V3}/{kind}s", {kind: fields}, token)[0][kind]["id"])

    def add_user(name: str, domain: str, scope: str, *role_names: str) -> None:
        user = create("user", name=name, domain_id=domain, password=PASSWORD)
        for role in role_names:
            request("PUT", f"{_V3}/{scope}/users/{user}/roles/{roles[role]}", None, token)

    create("role", name="heat_stack_user")
    listing, _ = request("GET", f"{_V3}/roles", None, token)
    roles = {role["name"]: role["id"] for role in listing["roles"]}
    demo, service = (create("project", name=n, domain_id="default") for n in ("demo", "service"))
    stack_users = create("domain", name="heat")
    add_user("demo", "default", f"projects/{demo}", "member")
    add_user("heat", "default", f"projects/{service}", "admin", "service")
    add_user("heat_domain_admin", stack_users, f"domains/{stack_users}", "admin")
    for name, kind, url in _CATALOG:
        entry = create("service", name=name, type=kind)
        for side in ("public", "internal"):
            create("endpoint", service_id=entry, interface=side, url=url, region_id="RegionOne")


def set_temp_url_key() -> None:
    """Left to Heat, two stacks may each set one at once, and the loser's URLs never work."""
    token, project = login("demo")
    key = {"X-Account-Meta-Temp-URL-Key": PASSWORD}
    request("POST", f"{URLS['swift']}/v1/AUTH_{project}", token=token, extra=key)
