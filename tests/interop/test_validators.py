"""Real nginx and systemd-analyze judge the whole new set of files."""

import os
import shutil

import pytest
import trustme

from collectagent.errors import TemplateError
from collectagent.templates import changeset
from collectagent.templates.tree import render

NGINX = """pid {{root}}/nginx.pid;
error_log stderr;
events {}
http {
    access_log off;
    {{#kinds}}{{.}}_temp_path {{root}}/{{.}}; {{/kinds}}
    include {{prefix}}conf.d/*.conf;
    server {
        listen unix:{{root}}/socket ssl;
        ssl_certificate {{prefix}}../ssl/site.pem;
        ssl_certificate_key {{prefix}}../ssl/site.pem;
        return 200 $page;
    }
}
"""
UNIT = "[Unit]\nRequires={{needs}}\n[Service]\nExecStart={{root}}/bin/app\n"


def program(name, package):
    found = shutil.which(name, path=f"{os.defpath}:/usr/sbin")
    assert found, f"these tests need: apt-get install {package}"
    return found


def committing(tmp_path, tree):
    for name, text in tree.items():
        (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "tree" / name).write_text(text)

    def commit(**document):
        root = tmp_path / "root"
        files = render(tmp_path / "tree", {"root": str(root), **document}, root)
        return [file.name for file, _ in changeset.commit(files, remember=lambda images: None)]

    return commit


@pytest.mark.parametrize("includes", ["relative", "absolute"])
@pytest.mark.parametrize("judged", ["%s", "{}/nginx.conf"], ids=["staged", "real paths"])
def test_nginx_judges_included_files_and_certificates(tmp_path, includes, judged):
    directory = tmp_path / "root/etc/nginx"
    (tmp_path / "root").mkdir()
    command = f"{program('nginx', 'nginx-light')} -t -q -e stderr -c {judged.format(directory)}"
    commit = committing(
        tmp_path,
        {
            "etc/nginx/nginx.conf": NGINX,
            "etc/nginx/nginx.conf.oac": f"validate: {command}",
            "etc/nginx/conf.d/page.conf": "map $host $page { default {{page}}; }\n",
            "etc/ssl/site.pem": "{{pem}}",
        },
    )
    good = {
        "kinds": ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"],
        "prefix": f"{directory}/" if includes == "absolute" else "",
        "pem": trustme.CA().issue_cert("site").private_key_and_cert_chain_pem.bytes().decode(),
        "page": "one",
    }
    with pytest.raises(TemplateError, match="cannot load certificate"):
        commit(**good | {"pem": "mistake"})
    assert not (tmp_path / "root/etc").exists()
    assert len(commit(**good)) == 3
    with pytest.raises(TemplateError, match=rf"in {directory}/conf.d/page.conf:1"):
        commit(**good | {"page": "two words"})
    assert commit(**good) == []
    assert commit(**good | {"page": "two"}) == ["/etc/nginx/conf.d/page.conf"]


def test_systemd_analyze_judges_a_unit_with_its_new_neighbour_and_program(tmp_path):
    command = f"{program('systemd-analyze', 'systemd')} verify --man=no %s"
    commit = committing(
        tmp_path,
        {
            "units/app.service": UNIT,
            "units/app.service.oac": f"validate: {command}",
            "units/helper.service": "[Service]\nExecStart=/bin/true\n",
            "bin/app": "#!/bin/sh\n",
            "bin/app.oac": "mode: 0755",
        },
    )
    with pytest.raises(TemplateError, match=r"absent\.service not found"):
        commit(needs="absent.service")
    assert not (tmp_path / "root").exists()
    assert len(commit(needs="helper.service")) == 3
