"""Runs MinIO and Azurite on loopback, prints their ports, and ends them when its input ends."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(port, process):
    while process.poll() is None:
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise RuntimeError(f"{process.args[0]} has ended")


with tempfile.TemporaryDirectory() as home:
    ports = [free_port(), free_port()]
    commands = [
        f"minio server data --quiet --address 127.0.0.1:{ports[0]}",
        f"azurite-blob --silent --inMemoryPersistence --disableTelemetry --skipApiVersionCheck"
        f" --blobHost 127.0.0.1 --blobPort {ports[1]}",
    ]
    variables = {
        **os.environ,
        "HOME": home,
        "MINIO_ROOT_USER": "dummy",
        "MINIO_ROOT_PASSWORD": "dummy-secret",
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "AZURITE_ACCOUNTS": "dummy:ZHVtbXkta2V5",
    }
    processes = [subprocess.Popen(it.split(), cwd=home, env=variables, stdout=subprocess.DEVNULL) for it in commands]
    try:
        for port, process in zip(ports, processes, strict=True):
            wait_for(port, process)
        print(json.dumps(ports), flush=True)
        sys.stdin.read()
    finally:
        for process in processes:
            process.kill()
            process.wait()
