"""The Bash scripts that run a command in a lasting container, and that stop it."""

_JOBS = "/tmp/.jobs"
_STATE = "/dev/shm/.shell.$UID"

NEW_SHELL = 'eval "$(cat)"'

# Each command has a process of its own, so that no `exit` or time-out ends the shell for good.
# It reads what the last one left, and writes what it leaves. Bash's own variables stay out.
_RESUME = f"""
_envrig_keep() {{
  set +eu; local IFS=$' \\t\\n' _envrig_name
  printf 'cd %q\\n' "$PWD"; umask -p
  for _envrig_name in $_envrig_given; do [[ -v $_envrig_name ]] || echo unset $_envrig_name; done
  for _envrig_name in $(compgen -v); do
    case $_envrig_name in _envrig_* | _ | BASH* | FUNCNAME | PIPESTATUS | PWD | SHLVL) continue
    esac
    [[ $_envrig_own = *" $_envrig_name "* ]] || declare -p $_envrig_name
  done
  declare -f
}} >|{_STATE}
_envrig_command=$(cat) _envrig_given=" $(echo $(compgen -e)) " _envrig_own=" "
for _envrig_name in $(compgen -v); do
  [[ $_envrig_given = *" $_envrig_name "* ]] || _envrig_own+="$_envrig_name "
done
shopt -s extglob; source {_STATE} 2>/dev/null; shopt -u extglob
trap '{{ _envrig_keep; }} 2>/dev/null' EXIT
"""
# It is one line, so that Bash's messages count the command's lines. It keeps the state at its end
# too, since the command may have set a trap of its own.
LASTING_SHELL = (
    f"eval ${_RESUME!r}; "
    'eval "$_envrig_command"; '
    "{ _envrig_status=$?; _envrig_keep; exit $_envrig_status; } 2>/dev/null"
)

# The output goes to a file, which does not break for what is left running. A pipe leads there,
# since `>/dev/stderr` would empty a file. Its relay ends with the command, if nothing is left.
RUN = f"""
command=$(cat); mkdir -p -m 1777 {_JOBS}; out={_JOBS}/$$; : >$out; exec 3<$out 5>>$out; rm $out
exec 4> >(exec cat >&5 2>&-) 5>&-; relay=$!
set -m; "$BASH" -c "$0" bash <<<"$command" >&4 2>&4 3<&- 4>&- & job=$!; set +m
echo $job $$ >{_JOBS}/$UID; exec 2>/dev/null 4>&-
while kill -0 $job; do cat <&3; sleep 0.05; done
for try in {{1..10}}; do kill -0 $relay && sleep 0.05; done
cat <&3; rm {_JOBS}/$UID; wait $job
"""

# A program such as `timeout` leaves its process group, and `sudo` its session too. So descendants
# go as well, each held still until all are found, or their children would be orphaned and missed.
# The latest die first, since the death of a session's leader would wake the others.
STOP = f"""
read group session <{_JOBS}/$UID || exit; found=" "; before=
until [ "$found" = "$before" ]; do
  before=$found
  for file in /proc/[0-9]*/stat; do
    stat=; read -rd '' stat <$file; pid=${{stat%% *}}; set -- ${{stat##*) }}
    [[ -z $pid || $found = *" $pid "* ]] && continue
    [[ $3 = "$group" || $4 = "$session" || $found = *" $2 "* ]] || continue
    kill -STOP $pid; found=" $pid$found"
  done
done
kill -KILL $found
"""
