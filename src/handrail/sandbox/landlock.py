"""Runs a command under Landlock and seccomp: `python -I -S landlock.py POLICY.json COMMAND...`

Landlock does not cover a file's mode and times. So seccomp hands those calls to this process, which
stays outside, and makes the change only to a file in a writable folder. It also adopts the
command's orphans, and ends them with it. It imports nothing of Handrail's, so as to start quickly.
"""

import _socket
import ctypes
import errno
import fcntl
import json
import os
import select
import struct
import sys

_SIGKILL = 9
_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long

# Each call's number on x86-64 and on arm64. Calls that arm64 lacks have only the first.
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_NUMBERS = """
    capset 126 91, seccomp 317 277, prctl 157 167, socket 41 198, socketpair 53 199, ioctl 16 29,
    chmod 90, fchmod 91 52, fchmodat 268 53, utimensat 280 88, utime 132, utimes 235, futimesat 261,
    access 21, faccessat 269 48, faccessat2 439 439,
    chown 92, lchown 94, fchown 93 55, fchownat 260 54,
    setxattr 188 5, lsetxattr 189 6, fsetxattr 190 7,
    removexattr 197 14, lremovexattr 198 15, fremovexattr 199 16,
    prlimit64 302 261, setpriority 141 140, ioprio_set 251 30, sched_setaffinity 203 122,
    sched_setscheduler 144 119, sched_setparam 142 118, sched_setattr 314 274,
    shmget 29 194, shmat 30 196, shmctl 31 195, semget 64 190, semop 65 193, semtimedop 220 192,
    semctl 66 191, msgget 68 186, msgsnd 69 189, msgrcv 70 188, msgctl 71 187, mq_open 240 180,
    mq_unlink 241 181, add_key 248 217, request_key 249 218, keyctl 250 219, bpf 321 280,
    perf_event_open 298 241, syslog 103 116, io_uring_setup 425 425, pidfd_open 434 434,
    landlock_create_ruleset 444 444, landlock_add_rule 445 445, landlock_restrict_self 446 446
"""
_COLUMN, _ARCHITECTURE = _MACHINES.get(os.uname().machine, (2, 0))
_CALLS = {
    name: int(numbers[_COLUMN])
    for name, *numbers in map(str.split, _NUMBERS.split(","))
    if len(numbers) > _COLUMN
}
_FIRST_UNKNOWN_CALL = 452  # from here on, a call may do what no rule below foresees

# Landlock's rights, and the versions that brought them.
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_DEVICE = 1 << 6 | 1 << 11
_TRUNCATE = 1 << 14
_RIGHTS = {1: (1 << 13) - 1, 2: 1 << 13, 3: _TRUNCATE, 5: 1 << 15, 9: 1 << 16}
_SCOPES = {6: 0b11}  # abstract sockets and signals
_GUARDS_SOCKET_FILES = 9
_GRANTS = {
    "list": _READ_DIR,
    "read": _EXECUTE | _READ_FILE | _READ_DIR,
    "devices": _READ_FILE | _WRITE_FILE | _TRUNCATE,
    "write": ~_MAKE_DEVICE,
}

# Seccomp's instructions and answers.
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _ASK, _ERROR = 0x7FFF0000, 0x7FC00000, 0x00050000
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_ANSWERS = {
    _ASK: "chmod fchmod fchmodat utimensat",
    # These succeed and do nothing, since root's tar would fail if they were refused.
    _ERROR: "chown lchown fchown fchownat",
    _ERROR | errno.ENOTSUP: "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr",
    _ERROR | errno.ENOSYS: "utime utimes futimesat io_uring_setup",
    _ERROR | errno.EPERM: "shmget shmat shmctl semget semop semtimedop semctl msgget msgsnd msgrcv"
    " msgctl mq_open mq_unlink add_key request_key keyctl bpf perf_event_open syslog ioprio_set",
}
# These act on the process that their first argument names, and 0 names the caller.
_ON_A_PROCESS = "prlimit64 sched_setaffinity sched_setscheduler sched_setparam sched_setattr"
# FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR and FS_IOC_ENABLE_VERITY need no right to write the file.
_CHANGING_IOCTLS = (0x40086602, 0x401C5820, 0x40806685)
_AT_CWD = -100
_NO_FOLLOW = 0x100
_CARRY_ON = 1  # with the call itself

Instruction = tuple[int, int, int, int]


def _call(name: str, *arguments: int | bytes | None) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return _checked(_libc.syscall(ctypes.c_long(_CALLS[name]), *words), name)


def _checked(result: int, name: str) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def _restrict_files(paths: dict[str, list[str]], version: int) -> None:
    handled = sum(rights for since, rights in _RIGHTS.items() if since <= version)
    scopes = sum(each for since, each in _SCOPES.items() if since <= version)
    attributes = struct.pack("QQQ", handled, 0, scopes)
    rules = _call("landlock_create_ruleset", attributes, len(attributes), 0)
    for kind, rights in _GRANTS.items():
        for path in paths[kind]:
            try:
                opened = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            except OSError:
                continue
            granted = rights & handled
            if not os.path.isdir(path):
                granted &= _EXECUTE | _READ_FILE | _WRITE_FILE | _TRUNCATE
            if granted:
                _call("landlock_add_rule", rules, 1, struct.pack("=Qi", granted, opened), 0)
            os.close(opened)
    _call("landlock_restrict_self", rules, 0)


def _answer(value: int) -> list[Instruction]:
    return [(_RETURN, 0, 0, value)]


def _argument(number: int) -> Instruction:
    """Loads its lower half, which is all that the kernel reads of an `int`."""
    return _LOAD, 0, 0, 16 + 8 * number


def _when(value: int, then: list[Instruction]) -> list[Instruction]:
    return [(_IF_EQUAL, 0, len(then), value), *then]


def _filter(has_network: bool, version: int) -> list[Instruction]:
    allow = _answer(_ALLOW)
    refuse = _answer(_ERROR | errno.EACCES)
    unknown = _answer(_ERROR | errno.ENOSYS)
    families = [_socket.AF_INET, _socket.AF_INET6, _socket.AF_NETLINK] if has_network else []
    pairs = [_socket.SOCK_STREAM, _socket.SOCK_SEQPACKET]
    if version >= _GUARDS_SOCKET_FILES:
        families.append(_socket.AF_UNIX)
        pairs.append(_socket.SOCK_DGRAM)  # one of these can send to any socket

    def one_of(values: list[int] | tuple[int, ...], then: list[Instruction]) -> list[Instruction]:
        return [each for value in values for each in _when(value, then)]

    rules = {name: _answer(value) for value, names in _ANSWERS.items() for name in names.split()}
    rules |= {name: [_argument(0), *_when(0, allow), *refuse] for name in _ON_A_PROCESS.split()}
    rules["setpriority"] = [_argument(0), *_when(0, [_argument(1), *_when(0, allow)]), *refuse]
    # Landlock would let a program believe that it can write /tmp, and bash 3.2 would choose that.
    for name, at in (("access", 1), ("faccessat", 2), ("faccessat2", 2)):
        rules[name] = [_argument(at), (_AND, 0, 0, os.W_OK), *_when(0, allow), *_answer(_ASK)]
    rules["socket"] = [_argument(0), *one_of(families, allow), *refuse]
    rules["socketpair"] = [_argument(1), (_AND, 0, 0, 0xF), *one_of(pairs, allow), *refuse]
    rules["ioctl"] = [_argument(1), *one_of(_CHANGING_IOCTLS, refuse), *allow]
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _ARCHITECTURE), *unknown]
    program += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _FIRST_UNKNOWN_CALL), *unknown]
    for name in rules.keys() & _CALLS.keys():
        program += _when(_CALLS[name], rules[name])
    return program + allow


def _restrict_calls(program: list[Instruction]) -> int:
    """Returns the descriptor on which the calls that must be asked about arrive."""
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    set_filter, new_listener = 1, 8
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    return _call("seccomp", set_filter, new_listener, header)


def _target(pid: int, memory: int, folder: int, address: int, flags: int) -> int:
    """Opens the file that a process has named, by a path or else by the descriptor `folder`."""
    folder = ctypes.c_int(folder).value
    base = f"/proc/{pid}/cwd" if folder == _AT_CWD else f"/proc/{pid}/fd/{folder}"
    if not address:
        return os.open(base, os.O_PATH)
    path = os.fsdecode(os.pread(memory, 4096, address).partition(b"\0")[0])
    if path.startswith("/proc/self/"):
        path = path.replace("self", str(pid), 1)
    following = os.O_NOFOLLOW if flags & _NO_FOLLOW else 0
    return os.open(os.path.join(base, path) if path else base, os.O_PATH | following)


def _carry_out(pid: int, name: str, arguments: list[int], writable: tuple[str, ...]) -> int:
    """The file is held open from the look at its path to the change, so it cannot be swapped."""
    if name in ("chmod", "access"):
        arguments = [_AT_CWD, *arguments]
    elif name == "fchmod":
        arguments = [arguments[0], 0, *arguments[1:]]
    folder, address, value, flags = arguments[:4]
    opened = [os.open(f"/proc/{pid}/mem", os.O_RDONLY)]
    try:
        opened.append(_target(pid, opened[0], folder, address, flags if name == "utimensat" else 0))
        held = f"/proc/self/fd/{opened[1]}"
        path = f"{os.readlink(held)}/"
        if "access" in name and (path.startswith(("/dev/", *writable)) or path[0] != "/"):
            return _CARRY_ON
        if not path.startswith(writable):
            raise OSError(errno.EACCES, "")
        if name == "utimensat":
            _call(name, _AT_CWD, held.encode(), value and os.pread(opened[0], 32, value), 0)
        else:
            os.chmod(held, value & 0o1777)
        return 0
    finally:
        for each in opened:
            os.close(each)


def _serve(listener: int, writable: tuple[str, ...]) -> None:
    request = bytearray(80)
    try:
        fcntl.ioctl(listener, _RECEIVE, request)
        id, pid, _, number, _, _, *arguments = struct.unpack_from("QIIiIQ4Q", request)
        name = next(name for name in _CALLS if _CALLS[name] == number)
        try:
            answer = (0, _carry_out(pid, name, arguments, writable))
        except (OSError, OverflowError) as refusal:
            answer = (-getattr(refusal, "errno", errno.EFAULT), 0)
        fcntl.ioctl(listener, _SEND, bytearray(struct.pack("QqiI", id, 0, *answer)))
    except OSError:  # the caller has been interrupted
        pass


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    found.append(int(name))
        except (OSError, IndexError):
            continue
    return found


def _keep(child: int, listener: int, writable: tuple[str, ...]) -> int:
    """Answer the command's calls until it ends, and then end all that it left."""
    ending = _call("pidfd_open", child, 0)
    while True:
        if listener in select.select([listener, ending], [], [], 1)[0]:
            _serve(listener, writable)
        pid, status = os.waitpid(-1, os.WNOHANG)
        while pid not in (0, child):
            pid, status = os.waitpid(-1, os.WNOHANG)
        if pid:
            break
    while orphans := _children():
        for pid in orphans:
            os.kill(pid, _SIGKILL)
        for pid in orphans:
            os.waitpid(pid, 0)
    return os.waitstatus_to_exitcode(status) & 0xFF


def main(policy_file: str, command: list[str]) -> int:
    with open(policy_file, "rb") as file:
        policy = json.load(file)
    if not _CALLS:
        raise OSError(0, f"its filter is not written for {os.uname().machine}")
    version = _call("landlock_create_ruleset", None, 0, 1)
    version = min(version, policy["most_version"] or version)
    no_new_privileges, adopt_orphans = 38, 36
    _call("prctl", no_new_privileges, 1, 0, 0, 0)
    _call("prctl", adopt_orphans, 1, 0, 0, 0)
    _call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))  # even root has none left
    ours, theirs = _socket.socketpair()
    rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS)
    if not (child := os.fork()):
        _restrict_files(policy, version)
        listener = _restrict_calls(_filter(policy["network"], version))
        theirs.sendmsg([b"."], [(*rights, struct.pack("i", listener))])
        for ignored in (13, 25):  # Python ignores SIGPIPE and SIGXFSZ, and so would the command.
            _libc.signal(ignored, None)
        os.execvp(command[0], command)
    theirs.close()
    if not (passed := ours.recvmsg(1, _socket.CMSG_SPACE(4))[1]):
        return 1
    writable = tuple(f"{folder}/" for folder in policy["write"])
    return _keep(child, struct.unpack("i", passed[0][2])[0], writable)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1], sys.argv[2:]))
    except OSError as error:
        sys.exit(error.strerror)
