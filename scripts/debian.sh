# shellcheck shell=bash
# Sourced by the scripts that take programs from Debian's packages.

# The oldest release whose Docker asks only for the capabilities that the host has.
# shellcheck disable=SC2034
source_release=trixie
host_release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
keyring=/usr/share/keyrings/debian-archive-keyring.gpg

# Prints the mirror that this machine's own apt uses.
mirror() {
  # shellcheck disable=SC2016 # apt expands these fields
  apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' |
    awk -v release="$host_release" '
      !found && ($1 == release || $1 == "stable") { print $2; found = 1 }
      END { if (!found) print "no apt source names Debian " release > "/dev/stderr"; exit !found }'
}

# install_missing PROGRAM PACKAGE: installs the package, unless the program is there.
install_missing() {
  command -v "$1" >/dev/null && return
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$2"
}

# unpack RELEASE FOLDER PACKAGE...: the packages' files alone, leaving the host's apt as it is.
unpack() {
  local release=$1 folder=$2 state uri
  shift 2
  uri=$(mirror)
  state=$(mktemp -d "$folder/apt.XXXXXX")
  mkdir -p "$state/lists/partial"
  echo "deb [signed-by=$keyring] $uri $release main" >"$state/sources.list"
  local apt=(apt-get -qq -o APT::Sandbox::User=root -o "Dir::State::Lists=$state/lists"
    -o "Dir::Cache=$state" -o Dir::State::status=/dev/null -o Acquire::Retries=3
    -o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=/dev/null)
  "${apt[@]}" update
  (cd "$state" && "${apt[@]}" download "$@")
  for package in "$state"/*.deb; do dpkg -x "$package" "$folder"; done
  rm -r "$state"
}
