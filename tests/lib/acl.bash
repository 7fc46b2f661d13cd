# ACLs, as the kernel stores them.

# set_acl access|default PATH...: user 4242 may read and write, and the group and others nothing.
set_acl() {
    python3 -c 'if True:
        import os, struct, sys
        entries = [(1, 6, -1), (2, 6, 4242), (4, 0, -1), (16, 6, -1), (32, 0, -1)]
        value = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries)
        for path in sys.argv[2:]:
            os.setxattr(path, "system.posix_acl_" + sys.argv[1], value)' "$@"
}

# The mode, group and attributes of each file.
rights() {
    python3 -c 'if True:
        import os, sys
        for path in sys.argv[1:]:
            print(oct(os.stat(path).st_mode), os.stat(path).st_gid,
                  [(name, os.getxattr(path, name).hex()) for name in sorted(os.listxattr(path))])' "$@"
}
