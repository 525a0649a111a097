"""Runs LocalStack without DynamoDB Local, whose licence is not open source.

LocalStack has no setting for another DynamoDB engine. It forwards to DYNAMODB_LOCAL_PORT, where
supervise.py has started dynalite, so it only has to be kept from installing and starting its own.
"""

import os
import sys
import threading

# Importing LocalStack already calls out, unless the environment forbids it.
if os.environ.get("DISABLE_EVENTS") != "1":
    sys.exit("launch.py needs the namespace and the settings that .ci/with-localstack gives it; run that")

from localstack.runtime.main import main
from localstack.services.dynamodb.server import DynamodbServer
from localstack.utils.threads import start_thread


def start_no_engine(_server):
    """Returns a thread that only waits, since LocalStack takes a live thread for a running engine."""
    return start_thread(lambda *_: threading.Event().wait())


DynamodbServer.do_start_thread = start_no_engine
main()
