"""What a private Ray runs to start a worker. It hands the request to the template, and ends.

This runs without site-packages, so that it takes a hundredth of a second.
"""

import marshal
import os
import socket
import sys

if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as template:
        template.connect(sys.argv[1])
        template.sendall(marshal.dumps((sys.argv[2:], dict(os.environ))))
