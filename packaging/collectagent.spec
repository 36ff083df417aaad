# packaging/build.py lays the files out, and defines tree, agent_version and date.
%global _binary_payload w9.xzdio
%global _buildhost localhost
%global use_source_date_epoch_as_buildtime 1
%global clamp_mtime_to_source_date_epoch 1
# No bytecode for the builder's Python, and no changes to first lines.
%global __os_install_post %{nil}

Name: collectagent
Version: %{agent_version}
Release: 1
Summary: Agent for servers that Heat or CloudFormation creates
License: Apache-2.0 AND BSD-3-Clause AND MIT AND MPL-2.0
Group: System/Management
Packager: The collectagent project <maintainers@collectagent.invalid>
BuildArch: noarch
AutoReqProv: no
Requires: python3 >= 3.9
Requires(post): python3 >= 3.9
Requires(preun): findutils

%description
It polls the server's metadata, runs hooks when something that they watch has
really changed, and tells the stack how that went. It can also stand in for
os-collect-config, its companions, and the cfn-* tools.

%install
cp -a %{tree}/. %{buildroot}
gzip -9n %{buildroot}/usr/share/man/man1/collectagent.1

%post
/usr/bin/python3 -I -m compileall -q -f /usr/lib/collectagent || :
if [ "$1" -eq 1 ]; then
    systemctl --no-reload preset collectagent.service collectagent-once.service >/dev/null 2>&1 || :
fi

%preun
if [ "$1" -eq 0 ]; then
    systemctl --no-reload disable collectagent.service collectagent-once.service >/dev/null 2>&1 || :
    if [ -d /run/systemd/system ]; then
        systemctl stop collectagent.service collectagent-once.service || :
        if grep -qs '^ExecStart=/usr/bin/collectagent ' /etc/systemd/system/cfn-hup.service; then
            systemctl stop cfn-hup.service || :
        fi
    fi
    # Gives their names back to any tools that it has replaced.
    /usr/bin/collectagent install-service --unlink all || :
    find /usr/lib/collectagent -name __pycache__ -prune -exec rm -rf {} + || :
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    if [ "$1" -ge 1 ] && systemctl -q is-active collectagent.service; then
        # Not at once: a hook may be running, and may be the one that runs this.
        /usr/bin/collectagent restart-service || :
    fi
fi

%files
%dir /etc/collectagent
%dir /etc/collectagent/health.d
%dir /etc/collectagent/hooks.d
%dir /etc/collectagent/templates
%config(noreplace) /etc/collectagent/collectagent.yaml
/usr/bin/collectagent
/usr/lib/collectagent
/usr/lib/systemd/system/*.service
/usr/share/bash-completion/completions/collectagent
/usr/share/collectagent
/usr/share/zsh/site-functions/_collectagent
%doc /usr/share/doc/collectagent
%doc /usr/share/man/man1/collectagent.1.gz
%license /usr/share/licenses/collectagent
%dir /var/lib/collectagent

%changelog
* %{date} The collectagent project <maintainers@collectagent.invalid> - %{agent_version}-1
- Built from the project's source.
