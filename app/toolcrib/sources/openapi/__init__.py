"""REST APIs, mounted from their OpenAPI documents."""
