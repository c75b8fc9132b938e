from support.inputs import TABLE, transform_sequences, transform_streams


def test_verbose_reports_every_sample(capsys):
    transform_sequences(TABLE, verbose=True)
    transform_streams(TABLE[:7], verbose=True)
    stderr = capsys.readouterr().err
    assert "12/12" in stderr
    assert "7/7" in stderr
