# The install checks source this file. It gives them the scratch folder $work, stops the
# processes whose ids they add to $started when they exit, and defines "expect TEXT PART".
work=$(mktemp -d)
started=()
finish() {
	((${#started[@]} == 0)) || kill "${started[@]}" || true
	wait
	rm -rf "$work"
}
trap finish EXIT
expect() { [[ $1 == *"$2"* ]] || { echo "Wanted \"$2\", got: $1" >&2; exit 1; }; }
