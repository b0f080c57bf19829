# shellcheck shell=bash
# Functions that install tools, for scripts that have changed to the repository's root.

# Debian puts some servers where only root's PATH looks.
export PATH="$PATH:/usr/sbin"

# need COMMAND:PACKAGE...
# Installs the Debian package of each missing command. Elsewhere, names them and exits.
need() {
    local pair commands=() packages=()
    for pair in "$@"; do
        if ! command -v "${pair%%:*}" >/dev/null; then
            commands+=("${pair%%:*}")
            packages+=("${pair#*:}")
        fi
    done
    if ((${#packages[@]} == 0)); then
        return
    fi
    if ! command -v apt-get >/dev/null; then
        echo "Please install these, and run this again: ${commands[*]}" >&2
        exit 1
    fi
    echo "Installing ${packages[*]}" >&2
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends "${packages[@]}" >/dev/null
}

# Exports VALKEY_SERVER. Debian 12 has no Valkey, so there it comes from conda-forge.
need_valkey() {
    local prefix=$PWD/target/valkey
    if [[ -n ${VALKEY_SERVER:-} ]] || command -v valkey-server >/dev/null; then
        return
    fi
    if [[ ! -x $prefix/bin/valkey-server ]]; then
        if apt-cache show valkey-server >/dev/null 2>&1; then
            need valkey-server:valkey-server
            return
        elif ! command -v micromamba >/dev/null; then
            echo "Please install valkey-server, or micromamba to fetch it, and run this again" >&2
            exit 1
        fi
        micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge valkey-server
    fi
    # The folder stays off the PATH, because it has a redis-server that is really Valkey.
    export VALKEY_SERVER=$prefix/bin/valkey-server
}

# Debian keeps the server's programs off the PATH, in a folder for each version.
need_postgres() {
    if [[ -z ${POSTGRES_BIN:-} ]] && ! compgen -G '/usr/lib/postgresql/*/bin/postgres' >/dev/null; then
        need postgres:postgresql
    fi
}

# Debian's WordPress, which would bring Apache unless it is given nginx and PHP-FPM.
need_wordpress() {
    if [[ ! -d /usr/share/wordpress/wp-content/themes/twentytwentyone ]]; then
        need nginx:nginx-light php:php-cli php-fpm:php-fpm php-mysql:php-mysql php-xml:php-xml \
            wordpress:wordpress wordpress-theme:wordpress-theme-twentytwentyone
    fi
}

# python_packages FOLDER REQUIREMENTS...
# Makes the folder a virtual environment with these packages, unless it is up to date.
python_packages() {
    if ! cat "${@:2}" | cmp -s - "$1/installed"; then
        need python3:python3
        python3 -c 'import ensurepip' 2>/dev/null || need ensurepip:python3-venv
        python3 -m venv "$1"
        cat "${@:2}" | "$1/bin/pip" install --quiet --disable-pip-version-check --requirement /dev/stdin
        cat "${@:2}" >"$1/installed"
    fi
}

# npm_packages FOLDER
# Installs the folder's locked packages, unless they are there and up to date.
npm_packages() {
    if [[ ! $1/node_modules/.package-lock.json -nt $1/package-lock.json ]]; then
        npm ci --prefix "$1" --ignore-scripts --no-audit --no-fund --loglevel error
    fi
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}
