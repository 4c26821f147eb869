from toolcrib.db import dump, tables
from toolcrib.db.migrate import create_tables
from toolcrib.ops.backup.store import came_back, in_force


def test_each_credential_that_ended_or_changed_since_is_named_without_its_value(tmp_path):
    secrets, grants = tables.secrets, tables.oauth_secrets
    kinds = {"kept": "secret", "changed": "secret", "shop": "login", "begun": "login_step"}
    grant = {"digest": "d", "kind": "refresh", "grant_id": "g1", "details": {}, "expires_at": 0}
    with dump.connected(f"sqlite:///{tmp_path}/db") as database:
        create_tables(database)
        with database.transaction() as db:
            for name, kind in kinds.items():
                row = {"id": name, "kind": kind, "name": name, "user_id": "ann", "value": "old"}
                db.execute(secrets.insert(), row)
            db.execute(grants.insert(), grant)
            with db.begin_nested() as since:
                db.execute(secrets.update().filter_by(id="changed"), {"value": "new"})
                db.execute(secrets.delete().where(secrets.c.kind != "secret"))
                db.execute(grants.delete())
                replaced = in_force(db)
                since.rollback()
            _, credentials, connections = came_back(db, replaced)
    assert credentials.endswith("are back: login shop (user 'ann'), secret changed (user 'ann')")
    assert connections == "Ended connections that work again: g1"
