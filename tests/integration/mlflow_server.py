"""MLflow's own server on SQLite, which has the fault that a file names.

Run as a script, it serves the folder that it is given, and prints its port.
"""

import os
import sys
import time
from pathlib import Path

STATUSES = {"down": "503 Service Unavailable", "denied": "403 Forbidden", "lost": "404 Not Found"}


def set_fault(folder, fault):
    """Any process may call this. "" ends the fault."""
    beside = Path(folder, f"fault-{os.getpid()}")
    beside.write_text(fault)
    beside.replace(Path(folder, "fault"))


def serve(folder):
    os.environ["_MLFLOW_SERVER_FILE_STORE"] = f"sqlite:///{folder}/mlflow.db"
    os.environ["_MLFLOW_SERVER_ARTIFACT_ROOT"] = "mlflow-artifacts:/"
    os.environ["_MLFLOW_SERVER_ARTIFACT_DESTINATION"] = f"{folder}/artifacts"
    os.environ["_MLFLOW_SERVER_SERVE_ARTIFACTS"] = "true"
    from mlflow.server import app
    from werkzeug.serving import make_server

    def faulty(request, respond):
        with open(folder / "tokens", "a") as tokens:
            print(request.get("HTTP_AUTHORIZATION"), file=tokens)
        while (fault := (folder / "fault").read_text()) == "hangs":
            time.sleep(0.02)
        path = request["PATH_INFO"]
        if fault == "slow":
            time.sleep(0.3)
        elif fault == "no artifacts" and "mlflow-artifacts" in path:
            fault = "denied"
        elif fault == "loses an answer" and path.endswith("runs/create"):
            list(app(request, lambda *arguments: None))
            set_fault(folder, "")
            fault = "down"
        if fault in STATUSES:
            respond(STATUSES[fault], [("Content-Length", "0")])
            return []
        return app(request, respond)

    set_fault(folder, "")
    app.test_client().get("/api/2.0/mlflow/experiments/get?experiment_id=0")  # makes the tables
    server = make_server("127.0.0.1", 0, faulty, threaded=True)
    print(server.port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
