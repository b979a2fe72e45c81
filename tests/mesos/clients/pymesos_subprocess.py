"""Runs commands through the framework and executor that come with pymesos."""

from pymesos import subprocess

print(subprocess.check_output(["echo", "hello from afar"], mem=128).decode(), end="")
print("exit code", subprocess.call(["sh", "-c", "exit 3"], mem=128))
