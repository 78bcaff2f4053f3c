#!/usr/bin/env bash
# Makes FOLDER/cert.pem and FOLDER/key.pem. Whoever has both can run code on the cluster.
set -euo pipefail
umask 077
mkdir -p "${1:?usage: make-keys.sh FOLDER}"
openssl req -x509 -newkey rsa:3072 -nodes -days 365 -subj /CN=folkrec -keyout "$1/key.pem" -out "$1/cert.pem" 2>/dev/null
