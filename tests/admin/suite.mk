.PHONY: serve

serve: $(VENV) ## The example with a backlog, Redis, Celery and the admin; ARGS="--port 8000"
	@exec $(BIN)/python -m example_project.serve $(ARGS)
