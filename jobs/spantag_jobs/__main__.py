from spantag_jobs.cli import main

main(prog_name="spantag")
