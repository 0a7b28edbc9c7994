"""A replication of Sakhawat, Sadab and Shahriar (arXiv:2605.26575); see docs/replication.md."""
