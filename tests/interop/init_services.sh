#!/bin/sh
# Stands in for systemctl, service and chkconfig, since no init system runs in a throw-away root.
# It records the calls that change something, without their flags.
cd /stand-in || exit
tool=${0##*/} words=
for word; do
    case $word in -*) ;; *) words="$words ${word%.service}" ;; esac
done
set -f -- $words
[ "$tool" = systemctl ] || set -- "$2" "$1"
record() { echo "$tool $*" >> calls; }
case $1 in
    status | is-active) test -e "running-$2" ;;
    is-enabled) test -e "/etc/rc3.d/S50$2" ;;
    enable | on) record "$@"; mkdir -p /etc/rc3.d; touch "/etc/rc3.d/S50$2" ;;
    disable | off) record "$@"; rm -f "/etc/rc3.d/S50$2" ;;
    stop) record "$@"; rm "running-$2" ;;
    *start) record "$@"; touch "running-$2" ;;
esac
