"""Only the hash of a registered OAuth client's secret is kept."""

import hashlib
import json

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    db, clients = op.get_bind(), sa.table("oauth_clients", sa.column("id"), sa.column("details"))
    for row in db.execute(clients.select()).all():
        details = json.loads(row.details)
        if secret := details.get("client_secret"):
            details["client_secret"] = hashlib.sha256(secret.encode()).hexdigest()
            db.execute(clients.update().filter_by(id=row.id).values(details=json.dumps(details)))
