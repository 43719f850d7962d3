"""From a path to a result: read each host, apply the rules, and gather the hosts of each run."""
