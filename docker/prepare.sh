#!/bin/sh
# Runs as root, and ends, before the service starts: the service itself is never root.
set -eu
cd "$TOOLCRIB_HOME"
service=$TOOLCRIB_UID
host=$(stat -c %u profiles)

owns() {
    [ "$(stat -c %u "$1")" = "$service" ]
}

can_write() {
    setpriv --reuid "$service" --regid "$service" --clear-groups test -w "$1"
}

# The mounted folders stay the host user's. Access lists let the service write there too, and let
# each of the two edit what the other creates. `g::-` keeps a private file from its group.
share() {
    both="u:$service:rwX,u:$host:rwX"
    setfacl --recursive --physical --modify "$both" "$1" &&
        setfacl --recursive --physical --default --modify "$both,g::-" "$1"
}

# Made here, as a private file that the service made would be closed to the host's user.
if [ ! -e config/settings.json ]; then
    echo "{}" >config/settings.json
    chmod 600 config/settings.json
    chown "$host" config/settings.json
fi

for folder in profiles directives skills tools config; do
    if owns $folder; then
        continue
    elif [ "$host" = "$service" ]; then
        chown --recursive "$host" $folder # Docker made it, as root, because it was missing.
    elif ! share $folder && ! can_write $folder; then
        echo "User $service cannot write to $folder/. See 'Who owns the files' in docs/deploying.md." >&2
    fi
done
chmod a+r config/searxng/settings.yml

# After a change of TOOLCRIB_UID.
for volume in data workspaces; do
    owns $volume || chown --recursive "$service:$service" $volume
done

if [ -n "${POSTGRES_PASSWORD_FOLDER:-}" ]; then
    cd "$POSTGRES_PASSWORD_FOLDER"
    [ -s password ] || head -c 24 /dev/urandom | base64 >password
    (umask 077 && echo "*:*:*:toolcrib:$(cat password)" >pgpass)
    chown "$service" pgpass
fi
