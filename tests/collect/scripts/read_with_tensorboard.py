"""Print what TensorBoard's profile plugin sees in a logdir. Usage: read_with_tensorboard.py LOGDIR"""

import json
import sys
from types import SimpleNamespace

from werkzeug.wrappers import Request
from xprof.profile_plugin import ProfilePlugin

flags = SimpleNamespace(master_tpu_unsecure_channel="")
plugin = ProfilePlugin(SimpleNamespace(logdir=sys.argv[1], data_provider=None, flags=flags))
(run,) = plugin.generate_runs()
hosts = [host["hostname"] for host in plugin.host_impl(run, "trace_viewer")]
request = Request.from_values(query_string={"run": run, "tag": "trace_viewer", "host": hosts[0]})
events = json.loads(plugin.data_impl(request)[0])["traceEvents"]
names = {
    event.get("args", {}).get("name") for event in events if event.get("name", "").startswith("Iterator::")
}
print(json.dumps({"run": run, "hosts": hosts, "datasets": sorted(filter(None, names))}))
