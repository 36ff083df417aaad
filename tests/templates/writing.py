from collectagent.templates import changeset


def write(*files):
    """Commits them, and gives the images of what was there."""
    images = []
    changeset.commit(files, remember=images.extend)
    return images
