#!/usr/bin/env bash
# A nightly job, for a crontab line such as:
#
#   15 3 * * *  /opt/folkrec/workflows/nightly.sh /srv/site /data/tags/ --memory 4G --quiet
#
# It fails, and so has cron send its message, when a night is refused. The last good one then stays.
exec folkrec publish "$@"
