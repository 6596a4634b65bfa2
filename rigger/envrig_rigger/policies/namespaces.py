"""Runs a command in Linux namespaces, with its own processes and its own view of the files.

It is a script: `namespaces.py [ACCESS PATH]... -- COMMAND...`, with each folder before what it
holds. It starts for every rollout, so it imports only the standard library. It does what
bubblewrap would, so that `--agent` needs nothing installed.
"""

import contextlib
import ctypes
import os
import signal
import sys

_CLONE_NEWNS, _CLONE_NEWUSER, _CLONE_NEWPID = 0x20000, 0x10000000, 0x20000000
_MS_RDONLY, _MS_NOSUID, _MS_NODEV, _MS_NOEXEC, _MS_REMOUNT = 1, 2, 4, 8, 32
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
_RESTRICTIONS = _MS_NOSUID | _MS_NODEV | _MS_NOEXEC
_PR_SET_PDEATHSIG, _PR_SET_NO_NEW_PRIVS = 1, 38
_CAPABILITY_VERSION_3, _CAP_DAC_OVERRIDE = 0x20080522, 1
_libc = ctypes.CDLL(None, use_errno=True)


def main(words: list[str]) -> int:
    end = words.index("--")
    paths, command = dict(zip(words[1:end:2], words[:end:2], strict=True)), words[end + 1 :]
    _unshare()
    _call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL)
    if child := os.fork():
        return _wait(child)
    # This is now process 1, and all that the command starts ends with it.
    _mount_all(paths)
    _drop_privileges()
    _call("prctl", _PR_SET_PDEATHSIG, signal.SIGKILL)
    ignored_by_python = signal.SIGPIPE, signal.SIGXFSZ
    return _wait(os.posix_spawnp(command[0], command, os.environ, setsigdef=ignored_by_python))


def _unshare() -> None:
    user, group = os.geteuid(), os.getegid()
    # An ordinary user may mount only in a user namespace.
    _call("unshare", _CLONE_NEWNS | _CLONE_NEWPID | (_CLONE_NEWUSER if user else 0))
    if user:
        ids = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in ids.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)


def _mount_all(paths: dict[str, str]) -> None:
    cwd = os.getcwd()
    _mount("", "/", _MS_REC | _MS_SLAVE)
    # The machine's /proc would show other processes' variables, and their view of the files.
    _mount("proc", "/proc", _RESTRICTIONS, "proc")
    # All are opened first, since one that is to be seen may lie in one that is to be hidden.
    originals, read_only = {}, []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            originals[path] = os.open(path, os.O_PATH)
    for path, descriptor in originals.items():
        original, access = f"/proc/self/fd/{descriptor}", paths[path]
        _make_mount_point(path, os.path.isdir(original))
        if access != "hidden":
            _mount(original, path, _MS_BIND | _MS_REC)
        elif os.path.isdir(original):
            _mount("tmpfs", path, 0, "tmpfs")
        else:
            _mount(os.devnull, path, _MS_BIND)
        read_only += [path] * (access != "writable")
        os.close(descriptor)
    os.makedirs(cwd, exist_ok=True)
    os.chdir(cwd)
    # Without devices a hidden file cannot be opened, and so does not pass for an empty one.
    for path in read_only:
        kept = os.statvfs(path).f_flag & _RESTRICTIONS
        _mount("", path, _MS_REMOUNT | _MS_BIND | _MS_RDONLY | _MS_NODEV | kept)


def _make_mount_point(path: str, is_folder: bool) -> None:
    if not os.path.exists(path):
        os.makedirs(path if is_folder else os.path.dirname(path), exist_ok=True)
        if not is_folder:
            os.close(os.open(path, os.O_CREAT))


def _drop_privileges() -> None:
    """The command cannot unmount. Root keeps only its right to use files of any owner."""
    kept = 0 if os.geteuid() else 1 << _CAP_DAC_OVERRIDE
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3)
    _call("capset", header, (ctypes.c_uint32 * 6)(kept, kept))
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def _wait(child: int) -> int:
    """The child's exit status, as a shell gives it. Orphans are reaped meanwhile."""
    while (ended := os.wait())[0] != child:
        pass
    status = os.waitstatus_to_exitcode(ended[1])
    return status if status >= 0 else 128 - status


def _mount(source: str, target: str, flags: int, kind: str = "") -> None:
    _call("mount", *map(os.fsencode, (source, target, kind)), flags, None, about=target)


def _call(function: str, *args: object, about: str | None = None) -> None:
    words = (ctypes.c_ulong(arg) if isinstance(arg, int) else arg for arg in args)
    if getattr(_libc, function)(*words):
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}", about)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except OSError as error:
        sys.exit(str(error))
