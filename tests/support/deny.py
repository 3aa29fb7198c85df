"""`deny.py WHAT PROGRAM...` runs a program under a seccomp filter.

io_uring: as in a container, io_uring_setup fails with EPERM.
ipv6: as on a kernel without it, an IPv6 socket fails with EAFNOSUPPORT.
"""

import ctypes
import errno
import os
import platform
import socket
import struct
import sys

LOAD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
CALL_NUMBER, FIRST_ARGUMENT = 0, 16
FAIL_WITH, ALLOW = 0x00050000, 0x7FFF0000
IO_URING_SETUP, SOCKET = 425, 41 if platform.machine() == "x86_64" else 198
SET_NO_NEW_PRIVILEGES, SET_SECCOMP, FILTER = 38, 22, 2

DENIALS = {
    "io_uring": [
        (JUMP_IF_EQUAL, 0, 1, IO_URING_SETUP),
        (RETURN, 0, 0, FAIL_WITH | errno.EPERM),
    ],
    "ipv6": [
        (JUMP_IF_EQUAL, 0, 3, SOCKET),
        (LOAD, 0, 0, FIRST_ARGUMENT),
        (JUMP_IF_EQUAL, 0, 1, socket.AF_INET6),
        (RETURN, 0, 0, FAIL_WITH | errno.EAFNOSUPPORT),
    ],
}

rules = [(LOAD, 0, 0, CALL_NUMBER), *DENIALS[sys.argv[1]], (RETURN, 0, 0, ALLOW)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
program = struct.pack("HP", len(rules), ctypes.addressof(code))
prctl, number = ctypes.CDLL(None).prctl, ctypes.c_ulong

assert prctl(SET_NO_NEW_PRIVILEGES, number(1), number(0), number(0), number(0)) == 0
assert prctl(SET_SECCOMP, number(FILTER), program) == 0
os.execv(sys.argv[2], sys.argv[2:])
