#!/bin/sh
# Stands in for every package and service manager. It records the calls that change something,
# without their flags, and answers questions from files in /stand-in.
cd /stand-in || exit
tool=${0##*/} flags= words=
for word; do
    case $word in
        -*) flags="$flags $word " ;;
        *%*) format=$word ;;
        *) words="$words ${word%.service}" ;;
    esac
done
set -f -- $words
eval "last=\${$#}"
record() { echo "$tool $*" >> calls; }
has() { grep -qxF -- "$1" "$2" 2>/dev/null; }
# A line of `rpms` is NAME-VERSION.
has_rpm() { grep -qE -- "^$1(-[0-9.]+)?$" rpms 2>/dev/null; }
service() {
    case $1 in
        status | is-active) test -e "running-$2" ;;
        is-enabled) test -e "/etc/rc3.d/S50$2" ;;
        enable | on) record "$@"; mkdir -p /etc/rc3.d; touch "/etc/rc3.d/S50$2" ;;
        disable | off) record "$@"; rm -f "/etc/rc3.d/S50$2" ;;
        stop) record "$@"; rm "running-$2" ;;
        *start) record "$@"; touch "running-$2" ;;
    esac
}

case "$tool $1" in
    "systemctl "*) service "$1" "$2" ;;
    "service "* | "chkconfig "*) service "$2" "$1" ;;
    "yum list") test "$2" = available || has_rpm "$last" ;;
    "yum install" | "yum downgrade" | "dnf install")
        record "$1" $(shift; printf '%s\n' "$@" | sort)
        shift
        for spec; do
            case $spec in *-[0-9]*) ;; *) spec=$spec-1 ;; esac
            sed -i "/^${spec%-*}-[0-9.]*$/d" rpms
            echo "$spec" >> rpms
        done ;;
    "rpm "*)
        case $flags in
            *" -U "*) record "$@"; for file; do cat "$file" >> rpms; done; exit ;;
            *" -qp "*) found=$(cat "$last") || exit ;;
            *" -qa "*) found=$(grep -E "^${1:-.*}-[0-9.]+$" rpms) ;;
            *) has_rpm "${last%-el}"; exit ;;
        esac
        case $format in
            *EPOCH*) echo "$found" | sed -E 's/(.*)-(.*)/\1|0|\2|el|noarch/' ;;
            *) echo "$found" | sed -E 's/(.*)-(.*)/\1|\2-el/' ;;
        esac ;;
    "pip3 list") cat eggs 2>/dev/null ;;
    "pip3 install" | "easy_install "*) tool=python; record "$last"; echo "$last" >> eggs ;;
    "gem install") record "$@"; echo "^$2$" >> gems ;;
    "gem "*) has "$2" gems ;;
esac
