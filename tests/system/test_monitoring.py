"""Who is busy: top on a client and a server, labelled metrics, alert rules and the dashboard."""

import json
import os
import re
import shutil

import pytest

from harness import OTHER_USER, SOURCE, USER, bystanders, plaitfs, run, wait_until
from harness.faults import frozen

ALERTS = SOURCE / "etc/prometheus-alerts.yml"
DASHBOARD = SOURCE / "etc/grafana-dashboard.json"
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"),
                                    reason="promtool is not installed")


def sample(*arguments, **options):
    return json.loads(plaitfs("top", "--json", "-n", 1, "-i", "300ms", *arguments,
                              **options).stdout)


def metric(name, **options):
    found = json.loads(plaitfs("metrics", "--json", **options).stdout).get(name, {"samples": []})
    return [(item["labels"], item["value"]) for item in found["samples"]]


def keep_writing(lab, path, user):
    return lab.spawn(["sh", "-c", f"while dd if=/dev/zero of={path} bs=1M count=8; do :; done"],
                     user=user)


def test_server_ranks_users_clients_and_exports(lab):
    quiet, busy = lab.directory(), lab.tmpfs()
    quiet.chmod(0o777)
    busy.chmod(0o777)
    server = lab.server(config="[server]\n{listen}state_dir = {state_dir}\n" + "".join(
        f"[export {name}]\ndirectory = {path}\nkey_file = {{key_file}}\n"
        for name, path in [("quiet", quiet), ("busy", busy)]))
    mounts = [lab.mount(server, source=f"store:/{name}") for name in ("quiet", "busy")]
    jobs = [lab.spawn(["sh", "-c", f"while sleep 0.1; do touch {mounts[0]}/file; done"], user=USER),
            keep_writing(lab, mounts[1] / "file", OTHER_USER)]

    def both_were_seen():
        rates = sample("--server")
        return rates if {USER.uid, OTHER_USER.uid} <= {u["uid"] for u in rates["users"]} else None
    rates = wait_until(both_were_seen)
    assert rates["users"][0]["uid"] == OTHER_USER.uid
    assert [export["name"] for export in rates["exports"]] == ["/busy", "/quiet"]
    assert rates["clients"][0]["id"] == mounts[1].status()["session"]
    for first in (rates[kind][0] for kind in ("users", "clients", "exports")):
        assert first["written_bytes_per_s"] > 0 and first["storage_us"] > 0 < first["queue_us"]
    text = plaitfs("top", "--server", "-n", 1, "-i", "300ms").stdout
    assert re.search(r"^EXPORT .* QUEUE +STORAGE +RUNNING\n/busy ", text, re.M)
    for job in jobs:
        job.kill()


def test_wait_for_a_disk_counts_as_storage(lab):
    server = lab.server(directory=lab.disk())
    mount = lab.mount(server)
    with frozen(server.directory):
        job = lab.spawn(["mkdir", mount / "new"])
        wait_until(lambda: "mkdir" in plaitfs("status", mount).stdout, "a call to wait for 1 s")
        assert sample("--server")["users"][0]["running"] == 1
    assert job.wait() == 0
    (labels, in_storage), = metric("plaitfsd_client_storage_seconds_total")
    assert labels["export"] == "/" and labels["client"] == os.uname().nodename
    assert in_storage > 0.9 > metric("plaitfsd_client_queue_seconds_total")[0][1]


def test_users_and_threads_add_up_to_the_status(mount):
    mount.server.directory.chmod(0o777)
    with bystanders.resting():
        run("for n in $(seq 100); do head -c 300000 /dev/zero >$n; dd if=$n of=/dev/null "
            "iflag=direct bs=1M; done; dd if=/dev/zero of=log bs=100 count=3000",
            cwd=mount.path, user=USER)
        wait_until(lambda: not mount.status()["running"])
        status = mount.status()
    moved = sum(path["read_bytes"] + path["written_bytes"] for path in status["paths"])
    for kind in ("users", "callers"):
        assert sum(item["requests"] for item in status[kind]) == \
            sum(op["count"] for op in status["ops"].values())
        assert sum(item["bytes"] for item in status[kind]) == moved == 100 * 600000 + 300000


def test_top_accounts_for_more_processes_than_it_can_list(lab, mount):
    mount.server.directory.chmod(0o777)
    script = "import os\nwhile True:\n os.fork() or os._exit(os.mkdir('d') or os.rmdir('d') or 0)" \
        "\n os.wait()"
    job = lab.spawn(["sh", "-c", f'cd {mount}; exec python3 -c "$0"', script], user=USER)
    wait_until(lambda: mount.ops()["rmdir"] > 600, timeout=60)
    rates = sample(mount, "-i", "1s")
    job.kill()
    for kind in ("users", "processes"):
        assert sum(item["requests_per_s"] for item in rates[kind]) == \
            pytest.approx(rates["requests_per_s"], rel=0.05)


def test_ordinary_user_sees_the_paths_and_only_their_own_calls(lab, server, mount):
    for name in ("mine", "secret"):
        (mount / name).touch()
    run(["ls", "-l", mount], user=USER)
    server.pause()
    jobs = [lab.spawn(["cat", mount / name], user=user)
            for name, user in [("mine", USER), ("secret", OTHER_USER)]]
    wait_until(lambda: "secret" in plaitfs("status", mount).stdout)
    shown = wait_until(lambda: "mine" in (out := plaitfs("status", user=USER).stdout) and out)
    status = plaitfs("status", "--json", mount, user=USER).stdout
    assert server.url() in shown and "secret" not in shown + status
    assert {item["uid"] for kind in ("callers", "users", "running")
            for item in json.loads(status)[kind]} == {USER.uid}
    assert [call["name"] for call in sample(user=USER)["running"]] == ["mine"]
    server.resume()
    assert len(metric("plaitfs_path_up", user=USER)) == 2
    for command in [("set", mount, "policy=round-robin"), ("path", "reconnect", mount),
                    ("upgrade", mount)]:
        assert "only root" in plaitfs(*command, user=USER, check=False).stderr
    assert [job.wait() for job in jobs] == [0, 0]


def test_private_mount_tells_others_nothing(lab):
    mount = lab.mount(lab.server(user=USER), user=USER)
    assert "only its owner" in plaitfs("status", mount, user=OTHER_USER, check=False).stderr


@needs_promtool
def test_rules_and_dashboard_use_real_metrics(lab, mount):
    (mount / "file").touch()
    queries = [target["expr"].replace("$__rate_interval", "1m")
               for panel in json.loads(DASHBOARD.read_text())["panels"]
               for target in panel["targets"]]
    as_rules = lab.path / "dashboard.yml"
    as_rules.write_text(json.dumps({"groups": [{"name": "dashboard", "rules": [
        {"record": f"panel:{number}", "expr": query} for number, query in enumerate(queries)]}]}))
    run(["promtool", "check", "rules", ALERTS, as_rules])
    text = plaitfs("metrics").stdout
    used = ALERTS.read_text() + DASHBOARD.read_text()
    assert set(re.findall(r"\bplaitfsd?_\w+", used)) <= set(re.findall(r"^(\w+){", text, re.M))
    assert set(re.findall(r"{{ ?(?:\$labels\.)?(\w+) ?}}", used)) <= \
        {"instance", *re.findall(r'[{,](\w+)="', text)}


@needs_promtool
def test_alerts_fire_on_what_real_faults_report(lab, rails):
    def snapshot():
        return dict(re.findall(r"^(\w+{.*}) (\S+)$", plaitfs("metrics").stdout, re.M))

    def expect(minute, alerts):
        return {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                "eval_time": f"{minute}m",
                "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1}
                                for name in alerts]}
    server = lab.server(directory=lab.tmpfs(size="1m"))
    mount = lab.mount(server)
    wait_until(lambda: metric("plaitfsd_export_size_bytes")[0][1])
    before = {name: "1" if "rdma_in_use" in name else value for name, value in snapshot().items()}
    (server.directory / "filler").write_bytes(bytes(1000 << 10))
    rails[1].cut()
    mount.wait_for_states("connected", "reconnecting")
    wait_until(lambda: metric("plaitfsd_export_available_bytes")[0][1] < 50 << 10)
    series = [{"series": name, "values": f"{before[name]}+0x10 {value}+0x10"}
              for name, value in snapshot().items() if name in before]
    fired = ["PlaitfsRailDown", "PlaitfsFellBackToTcp", "PlaitfsDiskNearlyFull"]
    test = {"rule_files": [str(ALERTS)], "tests": [
        {"interval": "1m", "input_series": series,
         "promql_expr_test": [expect(10, []), expect(20, fired)]}]}
    (lab.path / "test.yml").write_text(json.dumps(test))
    run(["promtool", "test", "rules", lab.path / "test.yml"])
