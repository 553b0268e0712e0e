#!/bin/sh
# A Beam runner starts its worker containers with these flags. Anything else is a spantag command.
for argument in "$@"; do
    case "$argument" in
        --provision_endpoint* | --control_endpoint* | --worker_pool*) exec /opt/apache/beam/boot "$@" ;;
    esac
done
exec spantag "$@"
