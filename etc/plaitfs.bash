#!/bin/bash
# Completion for plaitfs and plaitfsd. Commands and flags come from their own --help.
# shellcheck disable=SC2207 # Word lists are split on purpose, a line at a time.

_plaitfs_words() {
	local IFS=$' \n'
	COMPREPLY=($(compgen -W "$*" -- "$cur"))
	[[ ${COMPREPLY-} != *[=/] ]] || compopt -o nospace 2>/dev/null
}

_plaitfs_flags() {
	_plaitfs_words "$("$@" --help 2>/dev/null | sed -En 's/^ +(-., )?(--[a-z-]+).*/\2/p')"
}

# From the mount table, since listing a directory could hang on a mount that is out of touch.
_plaitfs_mounts() {
	local _ directory type
	while read -r _ directory type _; do
		printf -v directory '%b' "${directory//\\/\\0}"
		if [[ $type == fuse.plaitfs && $directory == "$cur"* ]]; then
			printf -v directory '%q' "$directory"
			COMPREPLY+=("$directory")
		fi
	done </proc/self/mounts
}

# NAME=VALUE, where the names are given. The shell replaces only what follows the "=".
_plaitfs_setting() {
	local name=${cur%%=*}
	if [[ $cur != *=* ]]; then
		_plaitfs_words "$@"
		return
	fi
	cur=${cur#*=}
	case $name in
	policy) _plaitfs_words round-robin min-inflight min-latency ;;
	cache) _plaitfs_words auto loose none static ;;
	key_file) _filedir ;;
	path) _plaitfs_words rdma:// tcp:// ;;
	esac
}

_plaitfs_mount_options() {
	local before=${cur%"${cur##*,}"}
	cur=${cur##*,}
	[[ $cur != *=* ]] || before=
	_plaitfs_setting path= key_file= policy= lanes= heartbeat= path_timeout= max_reconnects= \
		outage_timeout= cache= ring_memory= tos= encrypt ro sync dirsync noexec noatime suid dev \
		allow_other
	COMPREPLY=("${COMPREPLY[@]/#/${before##*[=:]}}")
}

_plaitfs() {
	local cur prev words cword operands=0 i
	_init_completion -n =: || return
	if ((cword == 1)); then
		_plaitfs_words --help --version \
			"$("$1" --help 2>/dev/null | sed -En 's/^  ([a-z]+) +[A-Z].*/\1/p')"
		return
	fi
	case $prev in
	-o | --options) _plaitfs_mount_options; return ;;
	-c | --config | --output) _filedir; return ;;
	-i | --interval | -n | --count | --size | --time) return ;;
	esac
	if [[ $cur == -* ]]; then
		_plaitfs_flags "$1" "${words[1]}"
		return
	fi
	for ((i = 2; i < cword; i++)); do
		[[ ${words[i]} == -* || ${words[i - 1]} == @(-[ocin]|--options|--config|--size|--time) ]] ||
			operands=$((operands + 1))
	done
	case ${words[1]}:$operands in
	keygen:0) _filedir ;;
	mount:1 | bench:0) _filedir -d ;;
	umount:0 | upgrade:0 | status:0 | top:0 | quota:0 | metrics:0 | set:0 | path:1) _plaitfs_mounts ;;
	set:*) _plaitfs_setting policy= key_file= ;;
	path:0) _plaitfs_words add remove disconnect reconnect ;;
	path:2)
		_plaitfs_words "$("$1" status "${words[3]}" 2>/dev/null |
			sed -En 's,^((rdma|tcp)://[^ ]*[^: ]) .*,\1,p')"
		__ltrim_colon_completions "$cur"
		;;
	evict:0) _plaitfs_words "$("$1" clients 2>/dev/null | grep -Eo '^[0-9a-f]{8}')" ;;
	esac
}

_plaitfsd() {
	local cur prev words cword
	_init_completion -n : || return
	case $prev in
	-c | --config | --key-file) _filedir ;;
	--listen | --queue-depth | --threads) ;;
	*) if [[ $cur == -* ]]; then _plaitfs_flags "$1"; else _filedir -d; fi ;;
	esac
}

complete -F _plaitfs plaitfs
complete -F _plaitfsd plaitfsd
