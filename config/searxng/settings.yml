# SearXNG as a private sidecar of Toolcrib. All that is not named here keeps its default:
# https://docs.searxng.org/admin/settings/
#
# The secret comes from the variable SEARXNG_SECRET. SearXNG does not start without one.
use_default_settings: true

search:
  # Toolcrib reads JSON, which is refused with a 403 unless it is listed.
  formats: [html, json]

server:
  # The limiter takes Toolcrib for a bot, and answers 429. Do not publish this instance's port.
  limiter: false
