"""With this app installed, a call from `public` covers every django-tenants schema."""
